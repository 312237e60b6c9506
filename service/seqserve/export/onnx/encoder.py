"""The `encode` graph. Matrix products run on the real tokens alone; only attention sees padding."""

import numpy as np
from onnx import ModelProto

from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.layers import Layers
from seqserve.families import transformer
from seqserve.store.manifest import Precision


class StandardEncoder(Layers):
    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.encoder, weights, precision)
        op = self.op
        padded = self.stem.to_positions(self.stem.declare(self.stem.name))
        lengths = self.graph.input("lengths", "int64", ["inputs"])
        shape = op("Shape", padded, end=2)
        self.length = length = op("Gather", shape, 1)
        columns = op("Range", 0, length, 1)
        self.real = op("Less", columns, op("Unsqueeze", lengths, [1]))  # [inputs, length]
        flat = op("Reshape", self.real, [-1])
        self.pack = op("Reshape", op("NonZero", flat), [-1])  # each token's place in the padded batch
        # The reverse. Padding repeats an input's last token.
        self.pad = op("Reshape", op("Sub", op("CumSum", self.graph.cast(flat, "int64"), 0), 1), shape)
        self.tokens = op("Gather", op("Reshape", padded, [-1, *self.stem.position_shape]), self.pack)
        self.positions = op("Mod", self.pack, length)
        self.distances = op("Sub", columns, op("Unsqueeze", columns, [1]))
        self.bias = None  # [1, heads, length, length]
        if self.stack.relative_bias is not None:
            self.bias = op("Unsqueeze", self.relative_bias(self.distances), [0])

    def build(self) -> ModelProto:
        op, shape = self.op, [self.model.decoder.heads, self.model.decoder.head_size]
        states = [state for state in self.model.states(self.precision) if state.kind == "source"]
        values, scales = transformer.encode(self.model, self), []
        if self.precision == "int8":  # one scale for each input and channel
            owners = op("Div", self.pack, self.length)
            peaks = [op("ReduceMax", op("Gather", op("Abs", x), self.pad), [1]) for x in values]
            scales = [op("Mul", op("Max", peak, 1e-12), 1 / 127) for peak in peaks]
            values = [
                op("QuantizeLinear", op("Div", x, op("Gather", op("Squeeze", scale, [1]), owners)), 1.0, np.int8(0))
                for x, scale in zip(values, scales, strict=True)
            ]
        values = [op("Reshape", self.to_state(x), [-1, *shape]) for x in values]
        for state, value in zip(states, values + scales, strict=True):
            sizes: list[int | str] = ["real_tokens", *shape] if state.length_axis else ["inputs", *state.shape[1:]]
            self.graph.output(state.name, state.dtype, sizes, value)
        return self.graph.model()

    def self_attention(self, query_key_value: str, layer: int) -> str:
        op = self.op
        attended = self.attend(op("Gather", query_key_value, self.pad), layer)
        return op("Gather", op("Reshape", attended, [-1, self.stack.heads * self.stack.head_size]), self.pack)

    def cross_attention(self, query: str, layer: int) -> str:
        raise ValueError("an encoder has no cross-attention")

    def attend(self, query_key_value: str, layer: int) -> str:
        """It takes [inputs, length, 3 * heads * head_size]."""
        op = self.op

        def by_head(x: str, order: list[int]) -> str:
            return op("Transpose", op("Reshape", self.to_state(x), [0, 0, self.stack.heads, -1]), perm=order)

        query, key, value = self.graph.split(query_key_value, 3)
        tables = self.stack.layers[layer].attention.relative
        attended = self.weigh(
            *(by_head(self.scaled(query), [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]), by_head(value, [0, 2, 1, 3])),
            *(self.bias, op("Unsqueeze", self.real, [1, 2])),
            relative=(tables, self.distances) if tables else None,
        )
        return self.from_state(op("Transpose", attended, perm=[0, 2, 1, 3]))


class FusedEncoder(StandardEncoder):
    fused = True

    def attend(self, query_key_value: str, layer: int) -> str:
        op, cast = self.op, self.graph.cast
        return op(
            "com.microsoft.GroupQueryAttention",
            *(query_key_value, "", "", "", "", cast(op("Sub", "lengths", 1), "int32"), cast(self.length, "int32")),
            *(["", "", "", self.bias] if self.bias else []),
            num_heads=self.stack.heads,
            kv_num_heads=self.stack.heads,
            scale=float(self.stack.attention_scale),
            causal=0,
        )
