"""Turns checkpoints and PyTorch modules into versions in the store."""
