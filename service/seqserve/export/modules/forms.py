"""Chooses the graphs for a user's modules: with a cache where that is possible, and in the precision asked for."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from seqserve.export import int8
from seqserve.export.int8 import distance
from seqserve.export.modules import cached, decoder_layers, graphs, verify
from seqserve.export.modules.calls import ModuleCalls, cause, explained
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import Manifest

_COMPARED_SOURCE_LENGTHS = range(3, 35)


class Written(NamedTuple):
    warnings: list[str]
    report: str | None = None  # how far int8 is from float32


def write(folder: Path, calls: ModuleCalls, manifest: Manifest, batches: list[list[verify.Row]]) -> Written:
    """Fills in the manifest's graphs and states. Raises ExportError."""
    if manifest.runtime == "onnx":
        graphs.align_memory(calls, batches)
    if manifest.precision == "float32":
        return Written(_float32(folder, calls, manifest, batches)[1])
    with TemporaryDirectory(dir=folder) as name:
        exact_folder, exact = Path(name), manifest.model_copy(update={"precision": "float32"})
        model, warnings = _float32(exact_folder, calls, exact, batches)
        with explained("The modules fail in int8", 'Export them with precision="float32".'):
            manifest.graphs, manifest.states = exact.graphs, exact.states
            own = exact.graphs[0]
            if model:
                cached.emit_graphs(folder, model, manifest, own.pads)
            traced = [own.memory] if own.memory else [own.encode, own.step]
            int8.quantize({exact_folder / file: folder / file for file in traced}, folder / "traced.bin")
            lengths = [min(length, manifest.max_source_tokens) for length in _COMPARED_SOURCE_LENGTHS]
            sources = [row[:length].tolist() for row, length in zip(*calls.tokens.sources(lengths), strict=True)]
            decoders = graphs.served(exact_folder, exact), graphs.served(folder, manifest)
            return Written(warnings, distance.of_decoders(*decoders, sources, manifest))


def _float32(
    folder: Path, calls: ModuleCalls, manifest: Manifest, batches: list[list[verify.Row]]
) -> tuple[Transformer | None, list[str]]:
    """The decoder, if it has a cache, and warnings."""
    pads, warnings = graphs.check_batching(calls, batches)
    if manifest.runtime == "onnx" and not calls.recurrent and decoder_layers.has_layers(calls.decoder):
        before = set(folder.iterdir())
        try:
            model, notes = cached.write(folder, calls, manifest, batches, pads)
            return model, warnings + notes
        except Exception as error:  # whatever the user's code raises
            for file in set(folder.iterdir()) - before:
                file.unlink()
            warnings.append(
                f"The decoder has no cache, so it reads the whole target again at every step ({cause(error)}). A cache "
                "needs eager nn.TransformerDecoderLayers, between a sum of embeddings and a linear head."
            )
    return None, warnings + graphs.write(folder, calls, manifest, batches, pads)
