"""HTTP: one file for each protocol, and what they share."""
