"""The `step` graph: one token for each row, each at a position of its own."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto

from seqserve.export.onnx.builder import Operand, WeightsFile
from seqserve.export.onnx.layers import Layers, Relative
from seqserve.families import transformer
from seqserve.store.manifest import Precision, State

BEAM_WIDTHS = [1, 4, 5, 2, 3]  # likeliest first; a wider search takes several slots
_UNIT_SCALES: list[Operand] = [*[""] * 5, np.ones(1, np.float32), np.ones(1, np.float32)]  # after five unused inputs
_BYTE_CACHE: dict[str, Any] = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}


class _Step(Layers, ABC):
    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.decoder, weights, precision)
        self.heads, self.head_size = self.stack.heads, self.stack.head_size
        self.tokens = self.graph.input("tokens", "int64", ["rows"])
        self.positions = self.graph.input("positions", "int64", ["rows"])
        self.lengths = self.graph.input("lengths", "int64", ["inputs"])
        self.states = {state.name: state for state in model.states(precision)}
        for state in self.states.values():
            self.graph.input(state.name, state.dtype, _sizes(state))
        self.longest_source = self.op("ReduceMax", self.lengths)  # [1]
        self.longest_target = self.op("Add", self.op("ReduceMax", self.positions), 1)  # [1], with the new position
        self.by_input = self.op("Concat", self.op("Shape", self.lengths), [-1, self.heads * self.head_size], axis=0)
        self.written: dict[str, str] = {}

    def build(self) -> ModelProto:
        logits = transformer.step(self.model, self)
        self.graph.output("logits", "float32", ["rows", len(self.model.head.weight)], logits)
        for name, value in self.written.items():
            position: list[int | str] = ["rows", self.heads, self.head_size]
            sizes = _sizes(self.states[name]) if self.fused else position
            self.graph.output(f"next.{name}", self.states[name].dtype, sizes, value)
        if self.shifts:
            self.graph.output("shifts", "float32", ["rows", 1], self.shifts)
        return self.graph.model()

    @abstractmethod
    def self_attention(self, query_key_value: str, layer: int) -> str: ...

    @abstractmethod
    def attend_source(self, query: str, names: list[str]) -> str:
        """`query` and the result are [inputs, beams, heads * head_size]."""

    def cross_attention(self, query: str, layer: int) -> str:
        """The scales of keys and values in bytes go on the query and the result, which are far smaller."""
        op, names = self.op, [f"source.{layer}.key", f"source.{layer}.value"]
        query = op("Reshape", query, self.by_input)
        if self.precision == "int8":
            attended = op("Mul", self.attend_source(op("Mul", query, f"{names[0]}.scale"), names), f"{names[1]}.scale")
        else:
            attended = self.attend_source(query, names)
        return op("Reshape", attended, [-1, self.heads * self.head_size])

    def columns(self, count: str) -> str:
        return self.op("Range", 0, self.op("Squeeze", count), 1)

    def bias_for(self, distances: str) -> str | None:
        """[rows, heads, 1, keys], from key minus query positions as [rows, keys]."""
        if self.stack.relative_bias is None:
            return None
        return self.op("Unsqueeze", self.op("Transpose", self.relative_bias(distances), perm=[1, 0, 2]), [2])


class StandardStep(_Step):
    """Its cost follows the longest row. The new position comes first, so that padding only ever trails."""

    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, weights, precision)
        op = self.op
        past = op("Sub", self.columns(self.longest_target), op("Unsqueeze", self.positions, [1]))
        self.distances = op("Pad", past, [0, 1, 0, 0])
        self.bias = self.bias_for(self.distances)
        self.target_visible = op("Unsqueeze", op("Less", op("Pad", past, [0, 1, 0, 0], -1), 0), [1, 2])
        self.source_visible = op("Less", self.columns(self.longest_source), op("Unsqueeze", self.lengths, [1, 2, 3]))

    def self_attention(self, query_key_value: str, layer: int) -> str:
        op = self.op
        query, *new = self.graph.split(query_key_value, 3)
        whole = []
        for part, x in zip(("key", "value"), new, strict=True):
            name = f"target.{layer}.{part}"
            self.written[name] = op("Reshape", self.to_state(x), [0, self.heads, self.head_size])
            past = op("Slice", name, [0], self.longest_target, [2])
            whole.append(op("Concat", op("Unsqueeze", self.written[name], [2]), past, axis=2))
        query = op("Reshape", query, [0, self.heads, 1, self.head_size])
        tables = self.stack.layers[layer].attention.relative
        relative = (tables, op("Unsqueeze", self.distances, [1, 2])) if tables else None
        return op("Reshape", self._attend(query, whole, self.bias, self.target_visible, relative), [0, -1])

    def attend_source(self, query: str, names: list[str]) -> str:
        """An input's beams are its query positions."""
        op = self.op
        source = [self.graph.cast(op("Slice", name, [0], self.longest_source, [2]), self.state_dtype) for name in names]
        query = op("Transpose", op("Reshape", query, [0, 0, self.heads, -1]), perm=[0, 2, 1, 3])
        attended = op("Transpose", self._attend(query, source, None, self.source_visible), perm=[0, 2, 1, 3])
        return op("Reshape", attended, [0, 0, -1])

    def _attend(
        self, query: str, key_value: list[str], bias: str | None, visible: str, relative: Relative | None = None
    ) -> str:
        query, key = self.to_state(self.scaled(query)), self.op("Transpose", key_value[0], perm=[0, 1, 3, 2])
        return self.from_state(self.weigh(query, key, key_value[1], bias, visible, relative))


class FusedStep(_Step):
    """GroupQueryAttention costs what each row's own length costs, and writes the cache in place."""

    fused = True

    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, weights, precision)
        op, cast = self.op, self.graph.cast
        self.bias = self.bias_for(op("Sub", self.columns(self.longest_target), op("Unsqueeze", self.positions, [1])))
        self.target_extent = cast(self.positions, "int32"), cast(self.longest_target, "int32")
        # A total of one would mean a first pass, which ignores the past.
        total = op("Max", self.longest_source, 2)
        self.source_extent = cast(op("Sub", self.lengths, 1), "int32"), cast(total, "int32")
        inputs = op("Shape", self.lengths)
        self.nothing = op("Expand", np.float32(0), op("Concat", inputs, [0, self.heads * self.head_size], axis=0))
        width = op("Div", op("Shape", self.tokens), inputs)
        self.has_width = {each: op("Equal", width, each) for each in BEAM_WIDTHS[:-1]}

    def self_attention(self, query_key_value: str, layer: int) -> str:
        names = [f"target.{layer}.key", f"target.{layer}.value"]
        self.written.update({name: self.graph.name("present") for name in names})
        attended = self.op(
            "com.microsoft.GroupQueryAttention",
            *(self.op("Unsqueeze", query_key_value, [1]), "", "", *names, *self.target_extent),
            *(["", "", "", self.bias] if self.bias else []),
            also=[self.written[name] for name in names],
            num_heads=self.heads,
            kv_num_heads=self.heads,
            scale=float(self.stack.attention_scale),
        )
        return self.op("Reshape", attended, [-1, self.heads * self.head_size])

    def attend_source(self, query: str, names: list[str]) -> str:
        attended, *same = self._branches(query, names, BEAM_WIDTHS)
        self.written.update(zip(names, same, strict=False))
        return attended

    def _branches(self, query: str, names: list[str], widths: list[int]) -> list[str]:
        """An input's beams ride as extra query heads. The head count is an attribute, hence a branch per width."""
        width, *others = widths
        this = partial(self._attend, query, names, width)
        return (
            self.graph.choose(self.has_width[width], this, partial(self._branches, query, names, others))
            if others
            else this()
        )

    def _attend(self, query: str, names: list[str], width: int) -> list[str]:
        op, size = self.op, self.heads * self.head_size

        def swap(x: str, outer: int, inner: int, shape: list[int]) -> str:
            if width == 1:
                return x
            x = op("Transpose", op("Reshape", x, [-1, outer, inner, self.head_size]), perm=[0, 2, 1, 3])
            return op("Reshape", x, shape)

        in_bytes = self.precision == "int8"
        # With bytes the operator insists on writing out its cache. Bound to the same buffer, that costs nothing.
        same = [self.graph.name("present") for _ in names if in_bytes]
        attended = op(
            "com.microsoft.GroupQueryAttention",
            *(swap(query, width, self.heads, [-1, 1, width * size]), self.nothing, self.nothing, *names),
            *self.source_extent,
            *(_UNIT_SCALES if in_bytes else []),
            also=same,
            num_heads=self.heads * width,
            kv_num_heads=self.heads,
            scale=float(self.stack.attention_scale),
            **(_BYTE_CACHE if in_bytes else {}),
        )
        return [swap(attended, self.heads, width, [-1, width, size]), *same]


def _sizes(state: State) -> list[int | str]:
    names = {
        state.row_axis: "inputs" if state.kind == "source" else "rows",
        state.length_axis: f"{state.kind}_capacity",
    }
    return [names.get(axis, size) for axis, size in enumerate(state.shape)]
