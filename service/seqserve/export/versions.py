"""The public name of `seqserve.store.versions`."""

from seqserve.store.versions import latest, model_folder, write

__all__ = ["latest", "model_folder", "write"]
