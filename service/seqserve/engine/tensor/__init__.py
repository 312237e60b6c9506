"""The engine for models that answer in one pass."""
