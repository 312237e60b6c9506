"""Chronos-Bolt as one ONNX graph. Values are [rows * positions, width]."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import ModelProto

from seqserve.export import int8
from seqserve.export.onnx.builder import WeightsFile
from seqserve.export.onnx.layers import Layers
from seqserve.families import chronos
from seqserve.families.chronos import Chronos, Residual
from seqserve.families.transformer import Linear
from seqserve.store.manifest import Precision

_FILE, _WEIGHTS = "model.onnx", "weights.bin"


def emit(model: Chronos, folder: Path, precision: Precision) -> None:
    if precision != "int8":
        _write(model, folder, precision)
        return
    with TemporaryDirectory(dir=folder) as exact:
        kept = _write(model, Path(exact), "float32").decoding
        int8.quantize({Path(exact, _FILE): folder / _FILE}, folder / _WEIGHTS, kept=kept)


def _write(model: Chronos, folder: Path, precision: Precision) -> "_Graph":
    with (folder / _WEIGHTS).open("wb") as file:
        graph = _Graph(model, WeightsFile(file, lambda: None), precision)
        (folder / _FILE).write_bytes(graph.build().SerializeToString())
    return graph


class _Graph(Layers):
    opset = 23  # for RMSNormalization: a norm made of reductions adds up a lone row in another order
    embedded: str
    memory: str

    def __init__(self, model: Chronos, weights: WeightsFile, precision: Precision) -> None:
        super().__init__(model.transformer, model.transformer.encoder, weights, precision)
        self._chronos, op, cast = model, self.op, self.graph.cast
        # The products on the decoder's one position: little of the work, and most of the error if they are in int8.
        self.decoding: set[str] = set()
        history = self.graph.input("history", "float32", ["rows", "steps"])
        self._rows = op("Shape", history, end=1)
        padding = op("Mod", op("Neg", op("Shape", history, start=1)), model.config.patch)
        history = op("Pad", history, op("Concat", [0], padding, [0, 0], axis=0), np.nan)
        history = op("Reshape", history, [0, -1, model.config.patch])
        gaps = op("IsNaN", history)
        mask = cast(op("Not", gaps), "float32")
        self._features = op("Concat", op("Where", gaps, 0.0, history), mask, axis=2)
        visible = op("ReduceMax", mask, [2], keepdims=0)  # [rows, positions]
        if model.last is not None:
            visible = op("Pad", visible, [0, 0, 0, 1], 1.0)
        self._hidden = op("Unsqueeze", op("Log", visible), [1, 2])  # 0, or minus infinity
        columns = op("Range", 0, op("Gather", op("Shape", visible), 1), 1)
        self._bias = op("Add", self.relative_bias(op("Sub", columns, op("Unsqueeze", columns, [1]))), self._hidden)

    def build(self) -> ModelProto:
        op, model = self.op, self._chronos
        width, levels = model.start.shape[1], len(model.config.quantiles)
        patches = self.residual(op("Reshape", self._features, [-1, 2 * model.config.patch]), model.patches)
        if model.last is not None:
            last = op("Expand", model.last, self._by_rows(1, width))
            patches = op("Concat", op("Reshape", patches, self._by_rows(-1, width)), last, axis=1)
            patches = op("Reshape", patches, [-1, width])
        flat = chronos.forecast(model, self, patches, op("Expand", model.start, self._by_rows(width)))
        steps = len(model.head.output.weight) // levels
        forecast = op("Transpose", op("Reshape", flat, [-1, levels, steps]), perm=[0, 2, 1])
        self.graph.output("forecast", "float32", ["rows", steps, levels], forecast)
        return self.graph.model()

    def embed(self) -> str:
        return self.embedded

    def linear(self, x: str, *layers: Linear) -> str:
        product = super().linear(x, *layers)
        if self.stack is self.model.decoder and x != self.memory:
            self.decoding.add(product)
        return product

    def residual(self, x: str, block: Residual) -> str:
        hidden = self.graph.activate(self.linear(x, block.hidden), self.stack.activation)
        return self.add(self.linear(x, block.skip), self.linear(hidden, block.output))

    def self_attention(self, query_key_value: str, layer: int) -> str:
        query, key, value = self.graph.split(query_key_value, 3)
        return self._attend(query, key, value, self._bias) if self.stack is self.model.encoder else value

    def cross_attention(self, query: str, layer: int) -> str:
        block = self.stack.layers[layer].cross_attention
        assert block
        return self._attend(
            query, self.linear(self.memory, block.key), self.linear(self.memory, block.value), self._hidden
        )

    def _attend(self, query: str, key: str, value: str, bias: str) -> str:
        op, heads, size = self.op, self.stack.heads, self.stack.head_size

        def by_head(x: str, order: list[int]) -> str:
            return op("Transpose", op("Reshape", x, self._by_rows(-1, heads, size)), perm=order)

        scores = op("MatMul", by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]))
        attended = op("MatMul", op("Softmax", op("Add", scores, bias)), by_head(value, [0, 2, 1, 3]))
        return op("Reshape", op("Transpose", attended, perm=[0, 2, 1, 3]), [-1, heads * size])

    def _by_rows(self, *sizes: int) -> str:
        return self.op("Concat", self._rows, np.array(sizes), axis=0)
