"""A folder that `optimum-cli export onnx` wrote, served as it is.

Its decoders take no positions, so all rows of a pool are at one position: a cohort starts together and only shrinks.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqserve.contracts.messages import Source
from seqserve.engine.dynamic.pool import Extent, Fork, Indices
from seqserve.engine.sources import encoder_inputs
from seqserve.errors import ModelError
from seqserve.families.optimum import graph_files
from seqserve.runtimes.arrays import arrays_on
from seqserve.runtimes.graph import Array, Graph, OpenGraph
from seqserve.store.manifest import Manifest

_MAX_PASS_TOKENS = 512  # padded tokens in one pass over whole sequences, which bounds its working memory
_PAST, _PRESENT = "past_key_values.", "present."
_MASK, _MEMORY = "encoder_attention_mask", "encoder_hidden_states"
_INPUTS = ("input_ids", "attention_mask", _MASK, _MEMORY, "use_cache_branch", "cache_position")


class OptimumDecoder:
    continuous = False
    slack = 1.0
    saturation_tokens: int | None = None

    def __init__(self, folder: Path, manifest: Manifest, open_graph: OpenGraph) -> None:
        self.paths = graph_files(folder)
        graphs = [open_graph(path) for path in self.paths]
        for path, graph in zip(self.paths, graphs, strict=True):
            for spec in graph.inputs:
                if not (spec.name in _INPUTS or spec.name.startswith(_PAST) or spec.optional):
                    raise ModelError(f"{path.name} takes {spec.name}, and seqserve feeds only text-to-text exports.")
        self.encoder, self.first, self.later = graphs[0], graphs[1], graphs[-1]
        self.arrays = arrays_on(self.later.device)
        self.providers = self.later.providers
        self.widths = [1]  # every beam has its own copy of the source
        self.vocabulary_size = manifest.vocabulary_size
        self.past = {spec.name: spec for spec in self.later.inputs if spec.name.startswith(_PAST)}
        # Bytes for each position. A step makes a longer copy of the target's cache, so two exist at once.
        self.source_bytes = 4 * max([1, *(self.encoder.outputs[0].shape or ())]) + self._cache_bytes(".encoder.")
        self.target_bytes = 8 + 2 * self._cache_bytes(".decoder.")

    def pool(self, width: int) -> "Cohort":
        return Cohort(self)

    def _cache_bytes(self, side: str) -> int:
        return sum(4 * abs(math.prod(spec.shape or ())) for name, spec in self.past.items() if side in name)


class Cohort:
    def __init__(self, decoder: OptimumDecoder) -> None:
        self._decoder = decoder
        self._arrays = decoder.arrays
        self._source: dict[str, Array] = {}  # by input name, each with rows first
        self._target: dict[str, Array] = {}  # the cache; without one, the tokens so far

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self._source | self._target).values())

    def reserved(self, extent: Extent) -> int:
        row = extent.source * self._decoder.source_bytes + extent.target * self._decoder.target_bytes
        return max(extent.slots * row, self.nbytes)

    def add(self, sources: Sequence[Source], copies: Sequence[int]) -> None:
        """Sources of like length are encoded together, so that little of the work is padding."""
        upload, encoder = self._arrays.upload, self._decoder.encoder
        tokens, lengths = encoder_inputs(sources).values()
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        memory, waiting = None, np.argsort(-lengths)
        while len(waiting):
            longest = int(lengths[waiting[0]])
            rows, waiting = np.split(waiting, [max(_MAX_PASS_TOKENS // longest, 1)])
            inputs = {"input_ids": upload(tokens[rows, :longest]), "attention_mask": upload(mask[rows, :longest])}
            encoded = self._run(encoder, inputs)[encoder.outputs[0].name]
            if memory is None:
                dtype = str(encoded.dtype).removeprefix("torch.")
                memory = self._arrays.zeros([*mask.shape, encoded.shape[2]], dtype)
            memory[upload(rows), :longest] = encoded
        assert memory is not None
        origins = np.repeat(np.arange(len(sources)), copies)
        self._source, self._target = {_MASK: upload(mask[origins]), _MEMORY: memory[upload(origins)]}, {}

    def step(self, tokens: Indices, positions: Indices, absolute: Sequence[int] = ()) -> Array:
        ids = self._arrays.upload(tokens.reshape(-1, 1))
        logits = self._step_with_cache(ids, positions[:1]) if self._decoder.past else self._step_from_the_start(ids)
        xp = self._arrays.xp
        return self._arrays.contiguous(xp.asarray(logits[:, : self._decoder.vocabulary_size], dtype=xp.float32))

    def fork(self, forks: Sequence[Fork]) -> None:
        children, parents, _ = map(self._arrays.upload, np.array(forks).T)
        for array in self._target.values():
            array[children] = array[parents]

    def keep(self, slots: Sequence[int]) -> None:
        kept = np.array(slots, np.int64)
        moved = np.flatnonzero(kept != np.arange(len(kept)))
        places, origins = self._arrays.upload(moved), self._arrays.upload(kept[moved])
        for state in (self._source, self._target):
            for name, array in state.items():
                array[places] = array[origins]
                state[name] = array[: len(kept)]
            if not slots:
                state.clear()

    def trim(self) -> None:
        """Nothing to do: the state is freed when the last row ends."""

    def _step_with_cache(self, ids: Array, position: Indices) -> Array:
        decoder, started = self._decoder, bool(self._target)
        inputs = {
            "input_ids": ids,
            "use_cache_branch": self._arrays.upload(np.array([started])),
            "cache_position": self._arrays.upload(position),
        }
        if not started:  # the merged graph asks for a past that it will not read
            for name, spec in decoder.past.items():
                shape = [len(ids), *(max(size, 1) for size in (spec.shape or ())[1:])]
                inputs[name] = self._arrays.zeros(shape, "float16" if spec.datatype == "FP16" else "float32")
        outputs = self._run(decoder.later if started else decoder.first, inputs | self._source | self._target)
        for name in decoder.past:
            if ".decoder." in name:
                self._target[name] = outputs[name.replace(_PAST, _PRESENT)]
            elif not started:
                self._source[name] = outputs[name.replace(_PAST, _PRESENT)]
        return outputs["logits"][:, -1]

    def _step_from_the_start(self, ids: Array) -> Array:
        """The graph gives logits for every position, which for a whole cohort would take gigabytes."""
        xp = self._arrays.xp
        self._target["input_ids"] = ids = xp.concatenate([*self._target.values(), ids], 1)
        count = max(_MAX_PASS_TOKENS // ids.shape[1], 1)
        logits = self._arrays.zeros([len(ids), self._decoder.vocabulary_size], "float32")
        for rows in (slice(start, start + count) for start in range(0, len(ids), count)):
            inputs = {name: array[rows] for name, array in (self._source | self._target).items()}
            inputs["cache_position"] = self._arrays.upload(np.arange(ids.shape[1]))
            logits[rows] = self._run(self._decoder.first, inputs)["logits"][:, -1, : logits.shape[1]]
        return logits

    def _run(self, graph: Graph, offered: dict[str, Array]) -> dict[str, Array]:
        inputs = {spec.name: self._arrays.contiguous(offered[spec.name]) for spec in graph.inputs if not spec.optional}
        return {spec.name: array for spec, array in zip(graph.outputs, graph.run(inputs), strict=True)}
