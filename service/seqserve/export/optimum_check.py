"""Weights that were recovered from an Optimum export must give the answers of its own graphs."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.messages import Source
from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.engine.sources import encoder_inputs, synthetic
from seqserve.errors import ExportError
from seqserve.families.transformer import Transformer
from seqserve.runtimes import open_graph
from seqserve.runtimes.graph import Array, Graph
from seqserve.runtimes.options import RuntimeOptions, require
from seqserve.store.manifest import Manifest

_SOURCE_TOKENS, _TARGET_TOKENS = 160, 12  # the source is longer than the reach of T5's relative positions
_MAX_ERROR = {"FP32": 0.02, "FP16": 0.5}  # in any token's log-probability, by the precision of the folder's graphs
_open = partial(open_graph, options=RuntimeOptions(optimization="basic"))


def compare(model: Transformer, manifest: Manifest, encoder: Path, decoder: Path, scratch: Path) -> None:
    """In float32, whatever the export's precision, whose rounding would hide a fault. Raises ExportError."""
    require("onnx")
    random, size = np.random.default_rng(0), len(model.encoder.embedding) or manifest.vocabulary_size
    length = min(manifest.max_source_tokens if manifest.audio else _SOURCE_TOKENS, manifest.max_source_tokens)
    # M2M100 gives padding no position, and padding is among the first ids or the very last.
    source = synthetic(random.integers(4, size - 1, length).tolist(), manifest)
    rest = random.integers(4, manifest.vocabulary_size - 1, min(_TARGET_TOKENS, manifest.max_target_tokens) - 1)
    target = np.array([manifest.generation.start, *rest])
    theirs, datatype = _their_logits(encoder, decoder, source, target)
    ours = _our_logits(model, manifest, scratch, source, target)
    error = np.abs(_log_softmax(ours) - _log_softmax(theirs)).max() if ours.shape == theirs.shape else np.inf
    if not error <= _MAX_ERROR[datatype]:
        raise ExportError(
            f"The imported model's log-probabilities differ by up to {error:.3g} from those of the folder's own "
            "graphs, so config.json is not theirs or the model was changed. Copy the folder into the store to serve "
            "it as it is."
        )


def _their_logits(encoder: Path, decoder: Path, source: Source, target: Array) -> tuple[Array, str]:
    """The whole target in one pass, with no cache."""
    values = encoder_inputs([source])
    mask, positions = np.ones((1, len(source)), np.int64), np.arange(len(target))
    offered = {"input_ids": values.get("tokens"), "input_features": values.get("features"), "attention_mask": mask}
    memory = _run(_open(encoder), offered)
    graph = _open(decoder)
    offered = {"input_ids": target[None], "encoder_hidden_states": memory, "encoder_attention_mask": mask}
    offered |= {"use_cache_branch": np.array([False]), "cache_position": positions, "position_ids": positions[None]}
    for spec in graph.inputs:
        if spec.name.startswith("past_key_values."):  # a merged graph asks for a past that it will not read
            offered[spec.name] = np.zeros([max(size, 1) for size in spec.shape or ()])
    is_half = any(spec.datatype == "FP16" for spec in graph.inputs) or "fp16" in decoder.name
    return _run(graph, offered)[0], "FP16" if is_half else "FP32"


def _run(graph: Graph, offered: dict[str, Array]) -> Array:
    inputs = {}
    for spec in (spec for spec in graph.inputs if not spec.optional):
        if (value := offered.get(spec.name)) is None:
            raise ExportError(f"The folder's graphs take {spec.name}, so an import cannot be checked against them.")
        inputs[spec.name] = value.astype({"FP32": "float32", "FP16": "float16"}.get(spec.datatype, value.dtype))
    try:
        return graph.run(inputs)[0]
    except RuntimeError as error:
        raise ExportError(f"The folder's own graphs fail ({error}); check that config.json is theirs.") from error


def _our_logits(model: Transformer, manifest: Manifest, scratch: Path, source: Source, target: Array) -> Array:
    from seqserve.export.onnx import emit_standard

    plain = manifest.model_copy(update={"runtime": "onnx", "precision": "float32", "states": model.states()})
    with TemporaryDirectory(dir=scratch) as folder:
        pool = GraphDecoder(Path(folder), plain, emit_standard(model, Path(folder)), _open).pool(1)
        pool.add([source], [1])
        return np.array([pool.step(target[at : at + 1], np.array([at]))[0].copy() for at in range(len(target))])


def _log_softmax(logits: Array) -> NDArray[np.float64]:
    values = np.asarray(logits, np.float64)
    return np.asarray(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
