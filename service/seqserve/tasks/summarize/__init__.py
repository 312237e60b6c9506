"""`summarize`: texts of any length, in rounds."""
