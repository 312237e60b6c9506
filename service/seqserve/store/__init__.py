"""The registry: what the model store holds, and how it is read and written. Nothing here loads a model."""
