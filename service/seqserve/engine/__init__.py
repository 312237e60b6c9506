"""The worker process: it sees token ids and tensors, never text."""
