"""Comparing a translation with its source, and repairing it."""
