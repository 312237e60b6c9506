"""The parts of `translate`: choosing models, and driving texts through them."""
