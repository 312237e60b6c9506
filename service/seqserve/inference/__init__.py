"""The facade that every protocol calls, and one file for each task."""
