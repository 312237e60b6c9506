"""The graphs of the static engine, as `manifest.StaticGraphs` describes them.

No node reads or computes a shape, so that all of them run on a GPU and can be recorded. Values are
[slots, queries, width] in the export's precision throughout.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from seqserve.export.onnx.builder import Builder, WeightsFile
from seqserve.families import transformer
from seqserve.families.transformer import FeedForward, Linear, Norm, Stack, Transformer
from seqserve.store.manifest import LOGIT_BLOCK, Precision

_OPSET = 24  # the first with TensorScatter, and with Attention's `nonpad_kv_seqlen`
_HIDDEN = -30000.0  # added to a score; float16 holds it


class _Layers:
    """`transformer.Operations`, without the attention."""

    tokens: str
    positions: str

    def __init__(self, model: Transformer, stack: Stack, weights: WeightsFile, precision: Precision) -> None:
        self.model, self.stack, self.dtype = model, stack, precision
        self.inner = model.decoder.heads * model.decoder.head_size
        self.graph = Builder(weights, _OPSET)
        self.op = self.graph.op

    def number(self, values: Any) -> NDArray[Any]:
        return np.asarray(values, self.dtype)

    def stored(self, *arrays: NDArray[Any]) -> str:
        """The arrays end to end. The key is that of the other forms, so the weights file holds them once."""
        key = (*map(id, arrays), self.dtype)
        return self.graph.stored(key, lambda: [np.concatenate(arrays, dtype=self.dtype)])[0]

    def look_up(self) -> str:
        return self.op("Gather", self.stored(self.stack.embedding), self.tokens)

    def embed(self) -> str:
        x = self.look_up()
        if self.stack.embedding_scale != 1:
            x = self.op("Mul", x, self.number(self.stack.embedding_scale))
        if self.stack.positions is not None:
            x = self.add(x, self.op("Gather", self.stored(self.stack.positions), self.positions))
        return x

    def linear(self, x: str, *layers: Linear) -> str:
        """The runtime pads and transposes the weights once, as it folds constants."""
        weight = self.stored(*(layer.weight for layer in layers))
        bias = np.concatenate([np.zeros(len(each.weight)) if each.bias is None else each.bias for each in layers])
        if layers == (self.model.head,) and (missing := -len(bias) % LOGIT_BLOCK):
            weight = self.op("Concat", weight, self.number(np.zeros((missing, layers[0].weight.shape[1]))), axis=0)
            bias = np.pad(bias, (0, missing))
        y = self.op("MatMul", x, self.op("Transpose", weight, perm=[1, 0]))
        return self.op("Add", y, self.number(bias)) if bias.any() else y

    def norm(self, x: str, norm: Norm) -> str:
        if norm.bias is None:
            return self.op("RMSNormalization", x, self.number(norm.weight), epsilon=norm.epsilon)
        return self.op("LayerNormalization", x, self.number(norm.weight), self.number(norm.bias), epsilon=norm.epsilon)

    def add(self, residual: str, x: str) -> str:
        return self.op("Add", residual, x)

    def feed_forward(self, x: str, block: FeedForward) -> str:
        hidden = self.graph.activate(self.linear(x, block.up), self.stack.activation)
        return self.linear(self.op("Mul", hidden, self.linear(x, block.gate)) if block.gate else hidden, block.down)

    def relative_bias(self, distances: str) -> str:
        """T5's attention bias for key minus query positions, with the heads as a new first axis."""
        assert self.stack.relative_bias is not None
        reach = self.stack.relative_bias.shape[1] // 2
        picks = self.op("Add", self.op("Clip", distances, -reach, reach), reach)
        return self.op("Gather", self.number(self.stack.relative_bias), picks, axis=1)

    def attend(self, query: str, key: str, value: str, bias: str, lengths: str) -> str:
        heads, scale = self.stack.heads, float(self.stack.attention_scale)
        operands = query, key, value, bias, "", "", lengths
        return self.op("Attention", *operands, q_num_heads=heads, kv_num_heads=heads, scale=scale)


class StaticEncoder(_Layers):
    def __init__(self, model: Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.encoder, weights, precision)
        if convolutions := self.stack.convolutions:
            self.tokens = self.graph.input("source", precision, ["inputs", convolutions[0].weight.shape[1], "frames"])
        else:
            self.tokens = self.graph.input("source", "int64", ["inputs", "length"])
        self.lengths = self.graph.input("lengths", "int64", ["inputs"])
        self.positions = self.graph.input("positions", "int64", ["length"])
        self.bias = ""
        if self.stack.relative_bias is not None:
            distances = self.op("Sub", self.positions, self.op("Unsqueeze", self.positions, [1]))
            self.bias = self.op("Unsqueeze", self.relative_bias(distances), [0])

    def build(self) -> ModelProto:
        for number, value in enumerate(transformer.encode(self.model, self)):
            self.graph.output(f"source.{number}", self.dtype, ["inputs", "length", self.inner], value)
        return self.graph.model()

    def look_up(self) -> str:
        if not self.stack.convolutions:
            return super().look_up()
        x = self.tokens
        for stride, layer in enumerate(self.stack.convolutions, 1):
            x = self.op("Conv", x, self.stored(layer.weight), self.number(layer.bias), pads=[1, 1], strides=[stride])
            x = self.graph.activate(x, "gelu")
        return self.op("Transpose", x, perm=[0, 2, 1])

    def self_attention(self, query_key_value: str, layer: int) -> str:
        query, key, value = self.graph.split(query_key_value, 3)
        return self.attend(query, key, value, self.bias, self.lengths)

    def cross_attention(self, query: str, layer: int) -> str:
        raise ValueError("an encoder has no cross-attention")


class StaticStep(_Layers):
    def __init__(self, model: Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.decoder, weights, precision)
        op, declare = self.op, self.graph.input
        self.tokens = declare("tokens", "int64", ["slots", "width"])
        if self.stack.positions is not None:
            self.positions = declare("positions", "int64", ["slots", 1])
        for name in ("lengths", "first_columns", "filled"):
            declare(name, "int64", ["slots"])
        visible = declare("visible", "bool", ["slots", "width", "columns"])
        for kind, columns in (("source", "capacity"), ("target", "columns")):
            for number in range(2 * len(self.stack.layers)):
                declare(f"{kind}.{number}", precision, ["slots", columns, self.inner])
        bias: str | NDArray[Any] = self.number(0)
        if self.stack.relative_bias is not None:
            distances = declare("distances", "int64", ["slots", "columns"])
            bias = op("Unsqueeze", op("Transpose", self.relative_bias(distances), perm=[1, 0, 2]), [2])
        # Attention broadcasts its mask over heads, but not over queries or columns.
        self.bias = op("Where", op("Unsqueeze", visible, [1]), bias, self.number(_HIDDEN))
        self.written: list[str] = []

    def build(self) -> ModelProto:
        size = len(self.model.head.weight)
        logits = transformer.step(self.model, self)
        self.graph.output("logits", self.dtype, ["slots", "width", size + -size % LOGIT_BLOCK], logits)
        for number, value in enumerate(self.written):
            self.graph.output(f"next.target.{number}", self.dtype, ["slots", "columns", self.inner], value)
        return self.graph.model()

    def self_attention(self, query_key_value: str, layer: int) -> str:
        query, *new = self.graph.split(query_key_value, 3)
        key, value = (
            self.op("TensorScatter", f"target.{2 * layer + part}", x, "first_columns", axis=1)
            for part, x in enumerate(new)
        )
        self.written += [key, value]
        return self.attend(query, key, value, self.bias, "filled")

    def cross_attention(self, query: str, layer: int) -> str:
        return self.attend(query, f"source.{2 * layer}", f"source.{2 * layer + 1}", "", "lengths")
