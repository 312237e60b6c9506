"""The `step` graph: one token for each row, each at a position of its own."""

import numpy as np
from onnx import ModelProto

from seqserve.export import transformer
from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.layers import Layers
from seqserve.manifest import Precision

BEAM_WIDTHS = [1, 4, 5, 2, 3]  # likeliest first; a wider search takes several slots


class _Step(Layers):
    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.decoder, weights, precision)
        self.heads, self.head_size = self.stack.heads, self.stack.head_size
        self.tokens = self.graph.input("tokens", "int64", ["rows"])
        self.positions = self.graph.input("positions", "int64", ["rows"])
        self.lengths = self.graph.input("lengths", "int64", ["inputs"])
        for state in model.states():
            rows = "inputs" if state.kind == "source" else "rows"
            self.graph.input(state.name, self.state_dtype, [rows, self.heads, f"{state.kind}_capacity", self.head_size])
        self.longest_source = self.op("ReduceMax", self.lengths)  # [1]
        self.longest_target = self.op("Add", self.op("ReduceMax", self.positions), 1)  # [1], with the new position
        self.written: dict[str, str] = {}

    def build(self) -> ModelProto:
        logits = transformer.step(self.model, self)  # type: ignore[arg-type]
        self.graph.output("logits", "float32", ["rows", len(self.model.head.weight)], logits)
        length = ["target_capacity"] if self.fused else []
        for name, value in self.written.items():
            self.graph.output(f"next.{name}", self.state_dtype, ["rows", self.heads, *length, self.head_size], value)
        return self.graph.model()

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
        self.bias = self.bias_for(op("Pad", past, [0, 1, 0, 0]))
        self.target_visible = op("Unsqueeze", op("Less", op("Pad", past, [0, 1, 0, 0], -1), 0), [1, 2])
        self.source_visible = op("Less", self.columns(self.longest_source), op("Unsqueeze", self.lengths, [1, 2, 3]))
        self.by_input = op("Concat", op("Shape", self.lengths), [-1, self.heads, self.head_size], axis=0)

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
        return op("Reshape", self._attend(query, whole, self.bias, self.target_visible), [0, -1])

    def cross_attention(self, query: str, layer: int) -> str:
        """An input's beams are its query positions."""
        op = self.op
        source = [op("Slice", f"source.{layer}.{part}", [0], self.longest_source, [2]) for part in ("key", "value")]
        query = op("Transpose", op("Reshape", query, self.by_input), perm=[0, 2, 1, 3])
        attended = op("Transpose", self._attend(query, source, None, self.source_visible), perm=[0, 2, 1, 3])
        return op("Reshape", attended, [-1, self.heads * self.head_size])

    def _attend(self, query: str, key_value: list[str], bias: str | None, visible: str) -> str:
        op, (key, value) = self.op, key_value
        scores = op("MatMul", self.to_state(self.scaled(query)), op("Transpose", key, perm=[0, 1, 3, 2]))
        return self.from_state(op("MatMul", self.attention_weights(scores, bias, visible), value))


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

    def cross_attention(self, query: str, layer: int, widths: list[int] = BEAM_WIDTHS) -> str:
        """An input's beams ride as extra query heads. The head count is an attribute, hence a branch per width."""
        width, *others = widths
        if not others:
            return self._attend_source(query, layer, width)
        return self.graph.choose(
            self.has_width[width],
            lambda: self._attend_source(query, layer, width),
            lambda: self.cross_attention(query, layer, others),
        )

    def _attend_source(self, query: str, layer: int, width: int) -> str:
        op, size = self.op, self.heads * self.head_size

        def swap(x: str, outer: int, inner: int) -> str:
            if width == 1:
                return x
            return op("Transpose", op("Reshape", x, [-1, outer, inner, self.head_size]), perm=[0, 2, 1, 3])

        attended = op(
            "com.microsoft.GroupQueryAttention",
            op("Reshape", swap(query, width, self.heads), [-1, 1, width * size]),
            *(self.nothing, self.nothing, f"source.{layer}.key", f"source.{layer}.value", *self.source_extent),
            num_heads=self.heads * width,
            kv_num_heads=self.heads,
            scale=float(self.stack.attention_scale),
        )
        return op("Reshape", swap(attended, self.heads, width), [-1, size])
