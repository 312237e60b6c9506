"""A Transformer as ONNX graphs: a fused form for the CPU, a standard one and a static one, on one weights file."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from seqserve.export.float16 import shrunk
from seqserve.export.onnx.alignment import Alignment
from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.encoder import FusedEncoder, StandardEncoder
from seqserve.export.onnx.static import StaticEncoder, StaticStep
from seqserve.export.onnx.step import BEAM_WIDTHS, FusedStep, StandardStep
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import ALIGNMENT_FILES, Graphs, Precision, StaticGraphs

_EMITTERS: dict[str, tuple[type[StandardEncoder], type[FusedStep | StandardStep]]] = {
    "fused": (FusedEncoder, FusedStep),
    "standard": (StandardEncoder, StandardStep),
}


def emit(
    model: Transformer, folder: Path, precision: Precision, progress: Callable[[float], None], with_static: bool = True
) -> tuple[list[Graphs], StaticGraphs | None]:
    """Write the graphs and their weights. `progress` is told the fraction done."""
    # float16 is for GPUs, and the fused form for CPUs. Fused attention cannot add relative positions to the values.
    is_fusable = precision != "float16" and not model.has_relative_positions
    forms = [_graphs("fused")] * is_fusable + [_graphs("standard")]
    written, total = 0, 6 * len(model.encoder.layers) + 8 * len(model.decoder.layers)

    def count() -> None:
        nonlocal written
        written += 1
        progress(min(written / total, 1.0))

    with (folder / "weights.bin").open("wb") as file:
        weights = WeightsFile(file, count)
        for graphs in forms:
            _emit(model, folder, weights, precision, graphs)
        if model.alignment_heads:
            aligning = Alignment(model, weights, precision).build()
            (folder / ALIGNMENT_FILES["onnx"]).write_bytes(aligning.SerializeToString())
        has_static = with_static and precision != "int8" and not model.has_relative_positions
        static = _emit_static(model, folder, weights, precision) if has_static else None
    progress(1.0)
    return forms, static


def emit_standard(model: Transformer, folder: Path) -> Graphs:
    """Only the standard form, in float32."""
    with (folder / "weights.bin").open("wb") as file:
        _emit(model, folder, WeightsFile(file, lambda: None), "float32", graphs := _graphs("standard"))
    return graphs


def _graphs(form: Literal["fused", "standard"]) -> Graphs:
    return Graphs(
        form=form, encode=f"encode.{form}.onnx", step=f"step.{form}.onnx", packed=True, beam_widths=BEAM_WIDTHS
    )


def _emit(model: Transformer, folder: Path, weights: WeightsFile, precision: Precision, graphs: Graphs) -> None:
    for emitter, name in zip(_EMITTERS[graphs.form], (graphs.encode, graphs.step), strict=True):
        (folder / name).write_bytes(emitter(model, weights, precision).build().SerializeToString())


def _emit_static(model: Transformer, folder: Path, weights: WeightsFile, precision: Precision) -> StaticGraphs:
    graphs = StaticGraphs(
        encode="encode.static.onnx", step="step.static.onnx", source_size=len(model.encoder.embedding)
    )
    model = shrunk(model) if precision == "float16" else model
    (folder / graphs.encode).write_bytes(StaticEncoder(model, weights, precision).build().SerializeToString())
    (folder / graphs.step).write_bytes(StaticStep(model, weights, precision).build().SerializeToString())
    return graphs
