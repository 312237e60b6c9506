"""What users ask of a model: one module or folder for each task, and their table."""
