"""The `align` graph, as `Manifest.alignment` describes it: the encoder, and the decoder over a whole target at once."""

from dataclasses import replace

import numpy as np
from onnx import ModelProto

from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.encoder import FusedEncoder
from seqserve.export.onnx.layers import Layers
from seqserve.families import transformer
from seqserve.store.manifest import Precision


class _Pass(Layers):
    """One stack over one sequence. It has no padding, so no shape depends on a value that a GPU would have to send."""

    def begin(self, tokens: str) -> None:
        assert self.stack.positions is not None
        self.tokens = tokens
        # Not a Range, which ONNX Runtime would rewrite into a Slice whose bounds it reads back from the GPU.
        self.positions = self.op("Slice", np.arange(len(self.stack.positions)), [0], self.op("Shape", tokens, end=1))

    def self_attention(self, query_key_value: str, layer: int) -> str:
        query, key, value = self.graph.split(query_key_value, 3)
        is_causal = self.stack is self.model.decoder
        visible = self.op("LessOrEqual", self.positions, self.op("Unsqueeze", self.positions, [1])) if is_causal else ""
        return self._attend(self._probabilities(query, key, visible), value)

    def cross_attention(self, query: str, layer: int) -> str:
        raise ValueError("an encoder has no cross-attention")

    def _probabilities(self, query: str, key: str, visible: str = "") -> str:
        scores = self.op("MatMul", self._by_head(self.scaled(query), [1, 0, 2]), self._by_head(key, [1, 2, 0]))
        return self.attention_weights(scores, None, visible or self.op("Identity", np.True_))

    def _attend(self, weights: str, value: str) -> str:
        attended = self.op("Transpose", self.op("MatMul", weights, self._by_head(value, [1, 0, 2])), perm=[1, 0, 2])
        return self.from_state(self.op("Reshape", attended, [0, -1]))

    def _by_head(self, x: str, order: list[int]) -> str:
        return self.op("Transpose", self.op("Reshape", self.to_state(x), [0, self.stack.heads, -1]), perm=order)


class _Encoder(_Pass):
    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model, model.encoder, weights, precision)
        self.begin(self.op("Squeeze", self.stem.to_positions(self.stem.declare(self.stem.name)), [0]))
        self.graph.input("lengths", "int64", ["inputs"])


class Alignment(_Pass):
    def __init__(self, model: transformer.Transformer, weights: WeightsFile, precision: Precision) -> None:
        depth = max(layer for layer, _ in model.alignment_heads) + 1
        model = replace(model, decoder=replace(model.decoder, layers=model.decoder.layers[:depth]))
        super().__init__(model, model.decoder, weights, precision)
        encoder = (FusedEncoder if precision == "int8" else _Encoder)(model, weights, precision)  # int8 is for CPUs
        self.graph, self.op, self.fused = encoder.graph, encoder.op, encoder.fused
        self._source = transformer.encode(model, encoder)
        self.begin(self.graph.input("tokens", "int64", ["target"]))
        self._weights: list[str] = []  # of each layer's cross-attention, [heads, target, source]

    def build(self) -> ModelProto:
        transformer.decode(self.model, self)
        chosen = [self.op("Gather", self._weights[layer], [head]) for layer, head in self.model.alignment_heads]
        weights = self.from_state(self.op("Concat", *chosen, axis=0))
        self.graph.output("attention", "float32", [len(chosen), "target", "source"], weights)
        return self.graph.model()

    def cross_attention(self, query: str, layer: int) -> str:
        key, value = self._source[2 * layer : 2 * layer + 2]
        self._weights.append(self._probabilities(query, key))
        return self._attend(self._weights[-1], value)
