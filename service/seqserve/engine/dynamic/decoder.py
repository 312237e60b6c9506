"""A model as two graphs, `encode` and `step`, with its state in pools of slots that rows join and leave."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqserve.contracts.messages import Source
from seqserve.engine.dynamic.chained_encoder import ChainedEncoder
from seqserve.engine.dynamic.pool import Encoded, Extent, Fork, Indices, encode_and_place
from seqserve.engine.sizes import bucket_size
from seqserve.engine.sources import encoder_inputs
from seqserve.runtimes.arrays import arrays_on
from seqserve.runtimes.graph import Array, OpenGraph
from seqserve.store.manifest import Graphs, Manifest, State

_MIN_CAPACITY_POSITIONS = 32
_LONG_ROW_POSITIONS = 64  # a longer row frees its memory when it ends, or every slot would grow that long


class GraphDecoder:
    continuous = True
    slack = 1.0
    saturation_tokens: int | None = None

    def __init__(self, folder: Path, manifest: Manifest, graphs: Graphs, open_graph: OpenGraph) -> None:
        self.encode = open_graph(folder / graphs.encode)
        if graphs.memory:
            self.encode = ChainedEncoder(open_graph(folder / graphs.memory), self.encode)
        self.step = open_graph(folder / graphs.step)
        self.arrays = arrays_on(self.step.device, manifest.runtime)
        self.providers = self.step.providers
        self.widths = graphs.beam_widths
        self.states = manifest.states
        self.packed = graphs.packed
        self.pads = graphs.pads
        self.in_place = {output.name for output in self.step.outputs if graphs.form == "fused"}
        self.gives_shifts = any(output.name == "shifts" for output in self.step.outputs)
        self._logits = self.arrays.zeros([0, manifest.vocabulary_size], "float32")

    def pool(self, width: int) -> "SlotPool":
        return SlotPool(self, width)

    def logits_buffer(self, rows: int) -> Array:
        """One buffer serves all pools, since they take turns."""
        if len(self._logits) < rows:
            self._logits = self.arrays.upload(np.empty((bucket_size(rows), self._logits.shape[1]), np.float32))
        return self._logits[:rows]


class SlotPool:
    """The slots in use are always the first ones, so that a step runs on a slice of each buffer."""

    def __init__(self, decoder: GraphDecoder, width: int) -> None:
        self._decoder = decoder
        self._arrays = decoder.arrays
        self._width = width
        self._capacity = Extent(0, 0, 0)
        self._lengths = np.zeros(0, np.int64)  # of each slot's source
        self._written = np.zeros(0, np.int64)  # positions in each row's target
        self._buffers: dict[str, Array] = {}
        self._rows: dict[str, Array] = {}  # the same memory as [rows, length, other axes]
        self._inputs: dict[str, Array] = {}  # kept from step to step: binding the same objects again is cheaper
        self._into: dict[str, Array] = {}
        self._encoded = [state for state in decoder.states if state.kind != "target"]
        self._stepped = [state for state in decoder.states if state.kind != "source"]
        self._resize(self._capacity)

    @property
    def nbytes(self) -> int:
        return self._bytes(self._capacity)

    def reserved(self, extent: Extent) -> int:
        return self._bytes(self._grown(extent))

    def add(self, sources: Sequence[Source], copies: Sequence[int]) -> None:
        encode_and_place(self, sources, copies, together=self._decoder.pads)

    def encode(self, sources: Sequence[Source]) -> Encoded:
        inputs = encoder_inputs(sources)
        uploaded = {name: self._arrays.upload(values) for name, values in inputs.items()}
        return Encoded(inputs["lengths"], self._decoder.encode.run(uploaded))

    def place(self, encoded: Encoded, copies: Sequence[int]) -> None:
        upload, (lengths, outputs) = self._arrays.upload, encoded
        first = len(self._lengths)
        origins = np.repeat(np.arange(len(lengths)), copies)  # the input that each new slot holds
        self._grow(Extent(first + len(origins), int(lengths.max()), 1))
        new, positions = _spans(np.zeros_like(origins), lengths[origins])
        places = (upload(first + new), upload(positions))
        picks: object = (upload(origins[new]), places[1])
        if self._decoder.packed:
            starts = np.cumsum(lengths) - lengths
            picks = upload(starts[origins[new]] + positions) if max(copies) > 1 else slice(None)
        for state, output in zip(self._encoded, outputs, strict=True):
            if state.length_axis is not None:
                self._rows[state.name][places] = (output if self._decoder.packed else self._by_row(state, output))[
                    picks
                ]
            else:
                each = self._rows_per_slot(state)
                values = self._by_row(state, output)[upload(np.repeat(origins, each))]
                self._rows[state.name][first * each : first * each + len(values)] = values
        self._lengths = np.concatenate([self._lengths, lengths[origins]])
        self._written = np.concatenate([self._written, np.zeros(len(origins) * self._width, np.int64)])
        self._inputs = {}

    def step(self, tokens: Indices, positions: Indices, absolute: Sequence[int] = ()) -> Array:
        upload = self._arrays.upload
        if (longest := int(positions.max())) >= self._capacity.target:
            self._grow(Extent(0, 0, longest + 1))
        if not self._inputs:
            self._bind()
        inputs = {"tokens": upload(tokens), "positions": upload(positions), **self._inputs}
        for state in self._decoder.states:
            if state.row_axis:
                inputs[state.name] = self._arrays.contiguous(inputs[state.name])
        logits, *outputs = self._decoder.step.run(inputs, self._into)
        self._written = positions + 1
        if self._decoder.gives_shifts:
            shifts = outputs.pop()
            for row in absolute:
                logits[row] += shifts[row]
        if not self._decoder.in_place:
            rows = upload(np.arange(len(tokens)))
            for state, output in zip(self._stepped, outputs, strict=True):
                if state.length_axis is None:
                    self._rows[state.name][: len(tokens)] = self._by_row(state, output)
                else:
                    row_axis = state.row_axis - (state.length_axis < state.row_axis)
                    self._rows[state.name][rows, inputs["positions"]] = self._arrays.xp.moveaxis(output, row_axis, 0)
        return logits

    def fork(self, forks: Sequence[Fork]) -> None:
        children, parents, shared = np.array(forks).T
        self._copy(self._stepped, children, parents, shared, self._written[parents])

    def keep(self, slots: Sequence[int]) -> None:
        kept = np.array(slots, np.int64)
        kept_rows = (kept[:, None] * self._width + np.arange(self._width)).ravel()
        sources = [state for state in self._encoded if state.kind == "source"]
        for states, origins, lengths in ((sources, kept, self._lengths), (self._stepped, kept_rows, self._written)):
            moved = np.flatnonzero(origins != np.arange(len(origins)))
            vacated = lengths > _LONG_ROW_POSITIONS
            vacated[origins] = False
            self._release(states, np.flatnonzero(vacated))
            if len(moved):
                self._copy(states, moved, origins[moved], np.zeros_like(moved), lengths[origins[moved]])
                self._release(states, origins[moved][lengths[origins[moved]] > _LONG_ROW_POSITIONS])
        self._lengths, self._written = self._lengths[kept], self._written[kept_rows]
        self._inputs = {}

    def trim(self) -> None:
        capacity = _capacity_for(self._used())
        if capacity != self._capacity:
            self._resize(capacity)

    def _copy(self, states: list[State], to: Indices, origins: Indices, starts: Indices, ends: Indices) -> None:
        """Copy rows; where a state has a length, only the positions from `starts` to `ends`."""
        upload = self._arrays.upload
        spans, positions = _spans(starts, ends)
        along = upload(positions)
        whole = (upload(to), upload(origins))
        part = ((upload(to[spans]), along), (upload(origins[spans]), along))
        for state in states:
            places, picks = whole if state.length_axis is None else part
            self._rows[state.name][places] = self._rows[state.name][picks]

    def _release(self, states: list[State], rows: Indices) -> None:
        for state in states if len(rows) else ():
            if state.length_axis is not None and state.row_axis == 0:
                self._arrays.release(self._buffers[state.name], rows.tolist())

    def _bind(self) -> None:
        slots = len(self._lengths)
        self._inputs = {"lengths": self._arrays.upload(self._lengths)}
        self._into = {"logits": self._decoder.logits_buffer(slots * self._width)}
        if self._decoder.gives_shifts:
            self._into["shifts"] = self._arrays.upload(np.empty((slots * self._width, 1), np.float32))
        for state in self._decoder.states:
            used = (slice(None),) * state.row_axis + (slice(slots * self._rows_per_slot(state)),)
            self._inputs[state.name] = self._buffers[state.name][used]
            if f"next.{state.name}" in self._decoder.in_place:
                self._into[f"next.{state.name}"] = self._inputs[state.name]

    def _used(self) -> Extent:
        return Extent(len(self._lengths), int(self._lengths.max(initial=0)), int(self._written.max(initial=0)))

    def _grown(self, extent: Extent) -> Extent:
        return Extent(*map(max, self._capacity, _capacity_for(extent)))

    def _grow(self, extent: Extent) -> None:
        if (capacity := self._grown(extent)) != self._capacity:
            self._resize(capacity)

    def _resize(self, capacity: Extent) -> None:
        """Replace one buffer at a time, so that the old and the new pool are never both in memory."""
        self._inputs, self._into = {}, {}
        for state in self._decoder.states:
            shape = self._shape(state, capacity)
            if state.name not in self._buffers or list(self._buffers[state.name].shape) != shape:
                self._buffers[state.name] = self._arrays.zeros(shape, state.dtype)
                new = self._by_row(state, self._buffers[state.name])
                lengths = self._lengths if state.kind == "source" else self._written
                for row, length in enumerate(lengths.tolist()):
                    live = row if state.length_axis is None else (row, slice(length))
                    new[live] = self._rows[state.name][live]
                self._rows[state.name] = new
        self._capacity = capacity

    def _rows_per_slot(self, state: State) -> int:
        return 1 if state.kind == "source" else self._width

    def _shape(self, state: State, extent: Extent) -> list[int]:
        shape = list(state.shape)
        shape[state.row_axis] = extent.slots * self._rows_per_slot(state)
        if state.length_axis is not None:
            shape[state.length_axis] = extent.source if state.kind == "source" else extent.target
        return shape

    def _bytes(self, extent: Extent) -> int:
        return sum(
            math.prod(self._shape(state, extent)) * np.dtype(state.dtype).itemsize for state in self._decoder.states
        )

    def _by_row(self, state: State, array: Array) -> Array:
        if state.length_axis is None:
            return self._arrays.xp.moveaxis(array, state.row_axis, 0)
        return self._arrays.xp.moveaxis(array, (state.row_axis, state.length_axis), (0, 1))


def _capacity_for(extent: Extent) -> Extent:
    source, target = (bucket_size(max(length, _MIN_CAPACITY_POSITIONS)) for length in extent[1:])
    return Extent(bucket_size(extent.slots), source, target)


def _spans(starts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """For every position of every span: the span's number, and the position."""
    counts = ends - starts
    spans = np.repeat(np.arange(len(counts)), counts)
    return spans, np.arange(len(spans)) + (ends - np.cumsum(counts))[spans]
