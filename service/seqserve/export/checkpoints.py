"""From a checkpoint, or another tool's export of one, to a version in the store."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from seqserve.engine import probes
from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.errors import ExportError, ModelError
from seqserve.export import adapters, argos, forecasters, originals, sources, versions
from seqserve.export.originals import Original
from seqserve.families import chronos
from seqserve.runtimes import open_graph
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.store.manifest import ALIGNMENT_FILES, Precision, Runtime, TokenizerFiles
from seqserve.text import vocabularies
from seqserve.text.tokenizers import Tokenizer

Progress = Callable[[str, float], None]  # what is being done, and the fraction of the whole export that is over


@dataclass(frozen=True)
class Exported:
    folder: Path  # the version's
    written: bool  # False if that version was there already
    warnings: list[str]
    report: str | None = None  # how far int8 is from float32, where that was measured


def export_checkpoint(
    source: str | Path,
    store: str | Path = "model_store",
    *,
    name: str | None = None,
    format: Runtime = "onnx",
    precision: Precision = "float32",
    revision: str | None = None,
    base: str | Path | None = None,
    force: bool = False,
    cache_dir: Path | None = None,
    progress: Progress = lambda stage, fraction: None,
) -> Exported:
    """Write the next version of a model, unless its latest has this source and these options. Raises ExportError.

    `source` may also be an Optimum export, a CTranslate2 folder, an Argos package or a LoRA adapter, for which `base`
    stands in for the model that it names.
    """
    if format not in get_args(Runtime) or precision not in get_args(Precision):
        raise ExportError(f"The format must be one of {get_args(Runtime)}, and the precision of {get_args(Precision)}.")
    if (format, precision) == ("torchscript", "int8"):
        raise ExportError("int8 is for ONNX on a CPU; use --format onnx, or float32 or float16 with TorchScript.")
    name = sources.default_name(str(source)) if name is None else name
    versions.model_folder(Path(store), name)  # refuse a bad name before any download
    written = False

    def fill(folder: Path) -> None:
        nonlocal written
        convert(folder)
        written = True

    try:
        require(format)
        named = sources.fetch(str(source), revision, cache_dir)
        with (
            argos.unpacked(named) as unpacked,
            adapters.with_base(unpacked, None if base is None else str(base), cache_dir) as fetched,
        ):
            origin = fetched.identity | {"format": format, "precision": precision, "seqserve": version("seqserve")}
            convert: Callable[[Path], None]
            if chronos.recognises(fetched.folder):  # it becomes a tensor model, with no manifest or tokenizer
                convert, original = partial(forecasters.write, fetched.folder, format, precision, origin), None
            else:
                original = originals.read(fetched.folder)
                manifest, convert = original.manifest, partial(_convert, original, progress=progress)
                manifest.runtime, manifest.precision, manifest.origin = format, precision, origin
            folder = versions.write(Path(store), name, fill, None if force else origin)
            return Exported(folder, written, [*fetched.warnings, *(original.warnings() if original else ())])
    except ModelError as error:
        raise ExportError(str(error)) from error


def _convert(original: Original, folder: Path, progress: Progress) -> None:
    manifest = original.manifest
    progress("Reading the checkpoint", 0)
    original.write_tokenizer(folder)
    Tokenizer(folder, manifest)  # or it would fail when the model is served
    _write_graphs(original, folder, lambda done: progress("Writing the graphs", 0.15 + 0.65 * done))
    gc.collect()  # the emitters hold the weights in cycles

    progress("Recording probes", 0.8)
    # The plainest form with no optimisation, so that a worker's check covers fusion and optimisation both.
    options = RuntimeOptions(manifest.runtime, optimization="disabled", torch_tensors=manifest.runtime == "torchscript")
    decoder = GraphDecoder(folder, manifest, manifest.graphs[-1], partial(open_graph, options=options))
    manifest.probes = probes.record(decoder, manifest)
    if fault := probes.check(decoder, manifest):
        raise ExportError(f"The exported model is not sound: {fault}. Try float32, or check the weights.")
    manifest.write(folder)
    progress("Done", 1)


def _check_size(folder: Path, files: TokenizerFiles, source_size: int) -> None:
    beyond = vocabularies.read(folder, files, files.file, files.vocabulary).piece(source_size)
    if beyond is not None and source_size not in files.special:  # bart-large-cnn has <mask> there
        raise ExportError(
            f"The tokenizer has more tokens than the model's {source_size} embeddings; save the tokenizer that the "
            "model was trained with, or call `resize_token_embeddings`."
        )


def _write_graphs(original: Original, folder: Path, progress: Callable[[float], None]) -> None:
    """A function of its own, so that the weights are freed before the graphs are opened."""
    manifest = original.manifest
    if manifest.runtime == "torchscript":
        from seqserve.export.torchscript import emit
    else:
        from seqserve.export.onnx import emit

    model = original.transformer(folder)
    _check_size(folder, manifest.tokenizer, len(model.encoder.embedding) or manifest.vocabulary_size)
    manifest.states = model.states(manifest.precision)
    if speech := manifest.generation.speech:
        # A distilled checkpoint may still name the heads of its teacher.
        sizes = len(model.decoder.layers), model.decoder.heads
        if all(0 <= layer < sizes[0] and 0 <= head < sizes[1] for layer, head in speech.alignment_heads):
            model.alignment_heads = speech.alignment_heads
        manifest.alignment = ALIGNMENT_FILES[manifest.runtime] if model.alignment_heads else None
    manifest.graphs, manifest.static = emit(model, folder, manifest.precision, progress)
