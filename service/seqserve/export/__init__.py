"""Turns checkpoints and PyTorch modules into versions in the store."""

from typing import TYPE_CHECKING, Any

from seqserve.export import versions
from seqserve.export.checkpoints import Exported, export_checkpoint

if TYPE_CHECKING:
    from seqserve.export.modules import export_modules
    from seqserve.export.tensor_models import export_tensor_model

__all__ = ["Exported", "export_checkpoint", "export_modules", "export_tensor_model", "versions"]


def __getattr__(name: str) -> Any:
    if name == "export_modules":  # only this one needs torch
        from seqserve.export.modules import export_modules

        return export_modules
    if name == "export_tensor_model":  # onnx is slow to import, and an export that is up to date needs none
        from seqserve.export.tensor_models import export_tensor_model

        return export_tensor_model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
