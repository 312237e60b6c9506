"""Checkpoint families, and the neutral Transformer that each is read into."""
