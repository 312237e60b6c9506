"""Turns checkpoints and PyTorch modules into versions in the store."""

from typing import TYPE_CHECKING, Any

from seqserve.export import versions
from seqserve.export.checkpoints import Exported, export_checkpoint

if TYPE_CHECKING:
    from seqserve.export.modules import export_modules

__all__ = ["Exported", "export_checkpoint", "export_modules", "versions"]


def __getattr__(name: str) -> Any:
    if name == "export_modules":  # only this one needs torch
        from seqserve.export.modules import export_modules

        return export_modules
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
