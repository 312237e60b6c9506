"""A running server: its wiring and its signals."""
