"""The dynamic engine: pools of state that grow and shrink, with the search on the host."""
