"""`generate` and `score`: the raw model."""
