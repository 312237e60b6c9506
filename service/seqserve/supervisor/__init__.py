"""The session manager: which versions run, on how many workers, within which budget."""
