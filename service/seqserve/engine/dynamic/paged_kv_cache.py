"""A model on the native operators, with a paged KV cache whose pages, called cells, hold one position each.

Tables list the cells of each slot's source and of each row's target. So a beam forks and a slot moves by copying
a row of a table, and only positions that exist take memory.
"""

import mmap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.messages import Source
from seqserve.engine.dynamic.chained_encoder import ChainedEncoder
from seqserve.engine.dynamic.pool import Encoded, Extent, Fork, Indices, Ranked, encode_and_place
from seqserve.engine.sources import encoder_inputs
from seqserve.runtimes.arrays import ArrayOps, NativeOps
from seqserve.runtimes.graph import Array, Graph
from seqserve.runtimes.native import MAX_TOP_K, Kernels
from seqserve.runtimes.native.graph import PackedGraph
from seqserve.runtimes.native.image import Image, Kind
from seqserve.runtimes.onnx import OnnxGraph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Graphs, Manifest, State

_NO_CELL = -1  # in a table, past a row's end
_INITIAL_BYTES = 64 << 20  # of address space, which takes memory only where it is written
_BASE_CACHE_BYTES = 44 << 20  # of cache that is worth filling however small the model is
_MAX_IDLE_BYTES = 16 << 20  # of free cells, which are kept for the next jobs


class NativeDecoder:
    continuous = True

    def __init__(self, folder: Path, manifest: Manifest, fused: Graphs, options: RuntimeOptions) -> None:
        assert options.native
        kernels = Kernels(options.native)
        kinds: dict[str, Kind] = {name: "fused" for name in (fused.encode, fused.step, manifest.alignment) if name}
        image = Image(folder, kinds | ({fused.memory: "products"} if fused.memory else {}), kernels)
        options = replace(options, weights_folder=folder, arena=False)  # an arena for each session would add up
        self.encode: Graph = OnnxGraph(image.graphs[fused.encode], options)
        if fused.memory:
            self.encode = ChainedEncoder(PackedGraph(image, fused.memory, options), self.encode)
        self.step = OnnxGraph(image.graphs[fused.step], options)
        self.threads, self.spare_cores = options.threads, options.spare_cores
        self._image, self._options = image, options
        self.pads = fused.pads
        self.weights = image.weights
        self.arrays: ArrayOps = NativeOps(kernels)
        self.providers = self.step.providers
        self.widths = fused.beam_widths
        self.manifest = manifest
        # In int8 the float16 cache soon makes an activation round differently from stock operators. On bart-large-cnn's
        # probes the two are then 0.4 apart on average, and each is 0.6 from float32.
        self.slack = 3.0 if manifest.precision == "int8" else 1.0
        # A step reads all weights and all cells. Once the cells are half as large, more rows add little speed.
        worthwhile = max(self.weights.nbytes // 2, _BASE_CACHE_BYTES)
        self.saturation_tokens: int | None = 256 * worthwhile // self.pool(1).reserved(Extent(1, 256, 256))
        self._outputs: dict[str, Array] = {}

    def pool(self, width: int) -> "PagedPool":
        return PagedPool(self, width)

    def open(self, name: str) -> Graph:
        return PackedGraph(self._image, name, self._options, "weights")

    def outputs(self, rows: int) -> dict[str, Array]:
        """Buffers for a step's logits, any shifts and its top tokens. They serve all pools, since those take turns."""
        if len(self._outputs.get("logits", ())) < rows:
            sizes = {spec.name: (spec.shape or [])[-1] for spec in self.step.outputs}
            self._outputs = {name: self.arrays.zeros([2 * rows, size], "float32") for name, size in sizes.items()}
            self._outputs["top_columns"] = np.zeros((2 * rows, MAX_TOP_K), np.int64)
        return {name: buffer[:rows] for name, buffer in self._outputs.items()}


class PagedPool:
    def __init__(self, decoder: NativeDecoder, width: int) -> None:
        self._decoder = decoder
        self._width = width
        self.max_top_k = min(MAX_TOP_K, decoder.manifest.vocabulary_size)
        self.can_force = decoder.threads == 1  # one thread takes the rows in order, so each finds the earlier cells
        states, in_bytes = decoder.manifest.states, decoder.manifest.precision == "int8"
        caches = [state for state in states if state.length_axis]
        self._source, self._target = (
            _PagedCache(
                [each for each in caches if each.kind == kind], compact if in_bytes else "float32", decoder.arrays
            )
            for kind, compact in (("source", "int8"), ("target", "uint16"))  # the bits of float16
        )
        self._scales = {each.name: np.zeros([0, *each.shape[1:]], each.dtype) for each in states if each not in caches}
        self._lengths = np.zeros(0, np.int64)  # of each slot's source
        self._into: dict[str, Array] = {}  # kept from step to step: binding the same objects again is cheaper

    @property
    def nbytes(self) -> int:
        return self.reserved(Extent(len(self._lengths), 0, 0))

    def reserved(self, extent: Extent) -> int:
        scales = extent.slots * sum(each.itemsize * each.shape[-1] for each in self._scales.values())
        cells = (self._source, extent.source), (self._target, self._width * extent.target)
        return scales + sum(each.cell_bytes * max(each.touched, extent.slots * count) for each, count in cells)

    def add(self, sources: Sequence[Source], copies: Sequence[int]) -> None:
        encode_and_place(self, sources, copies, together=self._decoder.pads)

    def encode(self, sources: Sequence[Source]) -> Encoded:
        inputs = encoder_inputs(sources)
        return Encoded(inputs["lengths"], self._decoder.encode.run(inputs | {"weights": self._decoder.weights}))

    def place(self, encoded: Encoded, copies: Sequence[int]) -> None:
        lengths, outputs = encoded
        origins = np.repeat(np.arange(len(lengths)), copies)
        cells = self._source.take(int(lengths.sum()))
        for spec, output in zip(self._decoder.encode.outputs, outputs, strict=True):
            if spec.name in self._scales:
                self._scales[spec.name] = np.concatenate([self._scales[spec.name], output[origins]])
            else:
                self._source.arrays[spec.name][cells] = output.reshape(len(cells), -1)
        table = np.full((len(lengths), lengths.max()), _NO_CELL, np.int32)
        table[np.arange(lengths.max()) < lengths[:, None]] = cells
        self._source.append(table[origins])
        self._target.append(np.zeros((len(origins) * self._width, 0), np.int32))
        self._lengths = np.concatenate([self._lengths, lengths[origins]])

    def step(self, tokens: Indices, positions: Indices, absolute: Sequence[int] = ()) -> Array:
        logits, *shifts, _, _ = self._step(tokens, positions, np.zeros((len(tokens), 2), np.int64))
        for row in absolute if shifts else ():
            logits[row] += shifts[0][row]
        return logits

    def ranked_step(self, tokens: Indices, positions: Indices, normalized: list[int], count: int) -> Ranked:
        wanted = np.full((len(tokens), 2), (count, 0), np.int64)
        wanted[normalized, 1] = 1
        *_, values, columns = self._step(tokens, positions, wanted)
        return values[:, :count], columns[:, :count]

    def forced_steps(self, tokens: Indices, positions: Indices) -> Array:
        if self._decoder.spare_cores:
            self._decoder.spare_cores.idle = False  # see `can_force`
        all_positions = (positions + np.arange(len(tokens))[:, None]).ravel()
        logits = self._step(tokens.ravel(), all_positions, np.zeros((tokens.size, 2), np.int64))[0]
        return logits.reshape(*tokens.shape, -1)

    def _step(self, tokens: Indices, positions: Indices, wanted: Indices) -> list[Array]:
        """For several steps, the pool's rows come once for each."""
        source, target, rows = self._source, self._target, len(tokens)
        target.widen(int(positions.max()) + 1)
        target.table[np.arange(rows) % len(target.table), positions] = target.take(rows)
        if len(self._into.get("logits", ())) != rows:
            self._into = self._decoder.outputs(rows)
        state = {"lengths": self._lengths, "source_cells": source.table, "target_cells": target.table, **self._scales}
        if (steps := rows // len(target.table)) > 1:
            state = {name: np.concatenate([each] * steps) for name, each in state.items()}
        inputs = {"tokens": tokens, "positions": positions, "wanted": wanted, "weights": self._decoder.weights}
        return self._decoder.step.run(inputs | state | source.arrays | target.arrays, self._into)

    def fork(self, forks: Sequence[Fork]) -> None:
        children, parents, _ = zip(*forks, strict=True)
        self._target.table[list(children)] = self._target.table[list(parents)]

    def keep(self, slots: Sequence[int]) -> None:
        kept = np.array(slots, np.int64)
        self._source.keep(kept)
        self._target.keep((kept[:, None] * self._width + np.arange(self._width)).ravel())
        self._scales = {name: scales[kept] for name, scales in self._scales.items()}
        self._lengths = self._lengths[kept]

    def trim(self) -> None:
        self._source.trim(0)
        self._target.trim(0)


class _PagedCache:
    """The caches of one side, each as [cells, heads * head_size], and its table. A cell that no row lists is free."""

    def __init__(self, states: list[State], dtype: str, ops: ArrayOps) -> None:
        self._ops = ops
        self.arrays = {state.name: np.zeros((0, state.shape[1] * state.shape[3]), dtype) for state in states}
        self.cell_bytes = sum(each.itemsize * each.shape[1] for each in self.arrays.values())
        self.table = np.zeros((0, 0), np.int32)
        self.touched = 0  # the lowest free cells are taken first, and none from here on has ever been written
        self._free = np.zeros(0, np.int64)  # free cells below `touched`, ascending
        self._capacity = 0

    def take(self, count: int) -> Indices:
        cells, self._free = self._free[:count], self._free[count:]
        end = self.touched + count - len(cells)
        if end > self._capacity:
            self._move(slice(self.touched), end)
        cells, self.touched = np.concatenate([cells, np.arange(self.touched, end)]), end
        return cells

    def widen(self, positions: int) -> None:
        if positions > self.table.shape[1]:
            self.table = _padded(self.table, positions + 32)

    def append(self, rows: NDArray[np.int32]) -> None:
        self.widen(rows.shape[1])
        self.table = np.concatenate([self.table, _padded(rows, self.table.shape[1])])

    def keep(self, rows: Indices) -> None:
        self.table = self.table[rows] if len(rows) else np.zeros((0, 0), np.int32)
        self._free = np.flatnonzero(~self._listed())
        self.trim(_MAX_IDLE_BYTES)

    def trim(self, spare_bytes: int) -> None:
        """Give memory back, if over half of it is free and that is more than `spare_bytes`."""
        if 2 * len(self._free) > self.touched and len(self._free) * self.cell_bytes > spare_bytes:
            listed = self._listed()
            self.table = np.append(listed.cumsum() - 1, _NO_CELL).astype(np.int32)[self.table]
            self.touched, self._free = int(listed.sum()), self._free[:0]
            self._move(np.flatnonzero(listed), self.touched)

    def _listed(self) -> NDArray[np.bool_]:
        listed = np.zeros(self.touched + 1, bool)  # the last is for _NO_CELL
        listed[self.table] = True
        return listed[:-1]

    def _move(self, cells: Indices | slice, room: int) -> None:
        """These cells become the first of new arrays. One cache moves at a time, so that few are ever held twice."""
        self._capacity = max(2 * room, _INITIAL_BYTES // self.cell_bytes, 1)
        for name, old in self.arrays.items():
            new = self._ops.zeros([self._capacity, old.shape[1]], old.dtype.name)
            new[: self.touched] = old[cells]
            self.arrays[name] = new
            if isinstance(old.base, mmap.mmap):  # the graph holds on to it until its next run
                old.base.madvise(mmap.MADV_DONTNEED)


def _padded(table: NDArray[np.int32], width: int) -> NDArray[np.int32]:
    padded = np.full((len(table), width), _NO_CELL, np.int32)
    padded[:, : table.shape[1]] = table
    return padded
