"""File formats: each turns bytes into units of marked text, and back."""
