"""The graphs of the static engine, as `manifest.StaticGraphs` describes them.

No node reads or computes a shape, so that all of them run on a GPU and can be recorded. Values are
[slots, queries, width] in the export's precision throughout.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.layers import Layers, stacked_bias
from seqserve.families import transformer
from seqserve.families.transformer import Linear, Stack, Transformer
from seqserve.store.manifest import LOGIT_BLOCK, Precision

_MASKED_SCORE = -30000.0  # added to a score to mask it; float16 holds it


class _StaticLayers(Layers):
    opset = 24  # the first with TensorScatter, and with Attention's `nonpad_kv_seqlen`

    def __init__(self, model: Transformer, stack: Stack, weights: WeightsFile, precision: Precision) -> None:
        self.value_dtype = precision
        self.inner = model.decoder.heads * model.decoder.head_size
        super().__init__(model, stack, weights, precision)

    def float_product(self, x: str, layers: tuple[Linear, ...], dtype: str) -> str:
        """Gemm takes only two axes. The runtime pads and transposes the weights once, as it folds constants."""
        weight, bias = self.weight(layers, dtype), stacked_bias(layers)
        size, width = layers[0].weight.shape
        if missing := -size % LOGIT_BLOCK if layers == (self.model.head,) else 0:
            weight = self.op("Concat", weight, self.constant(np.zeros((missing, width))), axis=0)
        y = self.op("MatMul", x, self.op("Transpose", weight, perm=[1, 0]))
        return y if bias is None else self.op("Add", y, self.constant(np.pad(bias, (0, missing))))

    def attend(self, query: str, key: str, value: str, bias: str, lengths: str) -> str:
        heads, scale = self.stack.heads, float(self.stack.attention_scale)
        operands = query, key, value, bias, "", "", lengths
        return self.op("Attention", *operands, q_num_heads=heads, kv_num_heads=heads, scale=scale)


class StaticEncoder(_StaticLayers):
    def __init__(self, model: Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.encoder, weights, precision)
        self.tokens = self.stem.to_positions(self.stem.declare("source"))
        self.lengths = self.graph.input("lengths", "int64", ["inputs"])
        self.positions = self.graph.input("positions", "int64", ["length"])
        self.bias = ""
        if self.stack.relative_bias is not None:
            distances = self.op("Sub", self.positions, self.op("Unsqueeze", self.positions, [1]))
            self.bias = self.op("Unsqueeze", self.relative_bias(distances), [0])

    def build(self) -> ModelProto:
        for number, value in enumerate(transformer.encode(self.model, self)):
            self.graph.output(f"source.{number}", self.value_dtype, ["inputs", "length", self.inner], value)
        return self.graph.model()

    def self_attention(self, query_key_value: str, layer: int) -> str:
        query, key, value = self.graph.split(query_key_value, 3)
        return self.attend(query, key, value, self.bias, self.lengths)

    def cross_attention(self, query: str, layer: int) -> str:
        raise ValueError("an encoder has no cross-attention")


class StaticStep(_StaticLayers):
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
        bias: str | NDArray[Any] = self.constant(0)
        if self.stack.relative_bias is not None:
            distances = declare("distances", "int64", ["slots", "columns"])
            bias = op("Unsqueeze", op("Transpose", self.relative_bias(distances), perm=[1, 0, 2]), [2])
        # Attention broadcasts its mask over heads, but not over queries or columns.
        self.bias = op("Where", op("Unsqueeze", visible, [1]), bias, self.constant(_MASKED_SCORE))
        self.written: list[str] = []

    def build(self) -> ModelProto:
        size = len(self.model.head.weight)
        logits = transformer.step(self.model, self)
        self.graph.output("logits", self.value_dtype, ["slots", "width", size + -size % LOGIT_BLOCK], logits)
        for number, value in enumerate(self.written):
            self.graph.output(f"next.target.{number}", self.value_dtype, ["slots", "columns", self.inner], value)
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
