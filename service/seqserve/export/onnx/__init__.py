"""A Transformer as ONNX graphs: a fused form for the CPU, a standard one and a static one, on one weights file."""

from collections.abc import Callable
from pathlib import Path

from seqserve.export.float16 import shrunk
from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.encoder import FusedEncoder, StandardEncoder
from seqserve.export.onnx.static import StaticEncoder, StaticStep
from seqserve.export.onnx.step import BEAM_WIDTHS, FusedStep, StandardStep
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import Graphs, Precision, StaticGraphs

_EMITTERS: dict[str, tuple[type[StandardEncoder], type[FusedStep | StandardStep]]] = {
    "fused": (FusedEncoder, FusedStep),
    "standard": (StandardEncoder, StandardStep),
}


def emit(
    model: Transformer, folder: Path, precision: Precision, progress: Callable[[float], None]
) -> tuple[list[Graphs], StaticGraphs | None]:
    """Write the graphs and their weights. `progress` is told the fraction done."""
    forms = [
        Graphs(form=form, encode=f"encode.{form}.onnx", step=f"step.{form}.onnx", packed=True, beam_widths=BEAM_WIDTHS)
        for form in ("fused", "standard")
        if form == "standard" or precision != "float16"  # float16 is for GPUs, and the fused form for CPUs
    ]
    written, total = 0, 6 * len(model.encoder.layers) + 8 * len(model.decoder.layers)

    def count() -> None:
        nonlocal written
        written += 1
        progress(min(written / total, 1.0))

    with (folder / "weights.bin").open("wb") as file:
        weights = WeightsFile(file, count)
        for graphs in forms:
            for emitter, name in zip(_EMITTERS[graphs.form], (graphs.encode, graphs.step), strict=True):
                (folder / name).write_bytes(emitter(model, weights, precision).build().SerializeToString())
        static = None if precision == "int8" else _emit_static(model, folder, weights, precision)
    progress(1.0)
    return forms, static


def _emit_static(model: Transformer, folder: Path, weights: WeightsFile, precision: Precision) -> StaticGraphs:
    graphs = StaticGraphs(
        encode="encode.static.onnx", step="step.static.onnx", source_size=len(model.encoder.embedding)
    )
    model = shrunk(model) if precision == "float16" else model
    (folder / graphs.encode).write_bytes(StaticEncoder(model, weights, precision).build().SerializeToString())
    (folder / graphs.step).write_bytes(StaticStep(model, weights, precision).build().SerializeToString())
    return graphs
