"""`translate` and `translate_file`."""
