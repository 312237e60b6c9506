"""The engines, which batch jobs of token ids or tensors and run them a step at a time."""
