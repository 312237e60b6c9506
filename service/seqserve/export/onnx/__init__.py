"""A Transformer as ONNX graphs: a fused form for the CPU and a standard-operator form, on one weights file."""

from collections.abc import Callable
from pathlib import Path

from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.encoder import FusedEncoder, StandardEncoder
from seqserve.export.onnx.step import BEAM_WIDTHS, FusedStep, StandardStep
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import Graphs, Precision

_EMITTERS: dict[str, tuple[type[StandardEncoder], type[FusedStep | StandardStep]]] = {
    "fused": (FusedEncoder, FusedStep),
    "standard": (StandardEncoder, StandardStep),
}


def emit(model: Transformer, folder: Path, precision: Precision, progress: Callable[[float], None]) -> list[Graphs]:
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
    progress(1.0)
    return forms
