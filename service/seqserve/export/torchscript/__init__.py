"""A Transformer as TorchScript modules: two for the dynamic engine, and two for the static one."""

from collections.abc import Callable
from pathlib import Path

import torch

from seqserve.errors import ExportError
from seqserve.export.float16 import shrunk
from seqserve.export.torchscript import alignment, standard, static
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import ALIGNMENT_FILES, Graphs, Precision, StaticGraphs


def emit(
    model: Transformer, folder: Path, precision: Precision, progress: Callable[[float], None]
) -> tuple[list[Graphs], StaticGraphs | None]:
    """Write the modules. `progress` is told the fraction done."""
    if model.has_relative_positions:
        raise ExportError("This model has relative position representations, which need --format onnx.")
    dtype: torch.dtype = getattr(torch, precision)
    graphs = standard.emit(model, folder, dtype)
    if model.alignment_heads:
        alignment.emit(model, folder / ALIGNMENT_FILES["torchscript"], dtype)
    progress(0.5)
    fixed = static.emit(shrunk(model) if precision == "float16" else model, folder, dtype)
    progress(1.0)
    return [graphs], fixed
