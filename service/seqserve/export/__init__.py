"""Turns checkpoints and PyTorch modules into versions in the store."""

from seqserve.export.checkpoints import Exported, export_checkpoint

__all__ = ["Exported", "export_checkpoint"]
