"""The operations of every form of the ONNX graphs: embeddings, norms and matrix products in each precision."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.export.onnx.builder import Builder, WeightsFile
from seqserve.export.onnx.stems import Stem, stem_type
from seqserve.families.transformer import FeedForward, Linear, Norm, RelativePositions, Stack, Transformer, Weights
from seqserve.store.manifest import Precision

# Without VNNI, x86 adds pairs of byte products in 16 bits, and 2 * 255 * 64 is the most that cannot saturate.
_WEIGHT_LEVELS = 64
_RMS_NORM_OPSET = 23

Relative = tuple[RelativePositions, str]  # with the key minus query positions, which broadcast to the scores


class Layers:
    """`transformer.Operations`, without the attention, which each graph adds for its own layout of the state."""

    opset = 21
    fused = False  # whether ONNX Runtime's own operators may be used
    value_dtype = "float32"  # between operations, whatever the precision within them
    tokens: str
    positions: str

    def __init__(self, model: Transformer, stack: Stack, weights: WeightsFile, precision: Precision) -> None:
        self.model = model
        self.stack = stack
        self.precision = precision
        self.state_dtype = "float16" if precision == "float16" else "float32"
        self.graph = Builder(weights, self.opset)
        self.op = self.graph.op
        self.shifts: str | None = None  # [rows, 1]; what an int8 head leaves out of all of a row's logits
        self._quantized: dict[str, tuple[str, str]] = {}
        self.stem: Stem = stem_type(stack)(self)

    def constant(self, values: Any) -> NDArray[Any]:
        """A small constant, which is kept in the graph."""
        return np.asarray(values, self.value_dtype)

    def stored(self, array: Weights) -> str:
        """A large constant, which the weights file holds once for all graphs."""
        dtype = self.value_dtype
        return self.graph.stored((id(array), dtype), lambda: [array.astype(dtype, copy=False)])[0]

    def embed(self) -> str:
        x = self.stem.embed(self.tokens)
        if self.stack.embedding_scale != 1:
            x = self.op("Mul", x, self.constant(self.stack.embedding_scale))
        if self.stack.positions is not None:
            x = self.op("Add", x, self.op("Gather", self.stored(self.stack.positions), self.positions))
        return x

    def look_up(self, table: Weights, ids: str) -> str:
        op = self.op
        if self.precision != "int8":
            return op("Gather", self.stored(table), ids)
        rounded, scales = self.graph.stored((id(table), "int8"), lambda: quantize_rows(table, 127))
        return op("Mul", self.graph.cast(op("Gather", rounded, ids), "float32"), op("Gather", scales, ids))

    def add(self, residual: str, x: str) -> str:
        return self.op("Add", residual, x)

    def norm(self, x: str, norm: Norm) -> str:
        op, weight = self.op, self.constant(norm.weight)
        if norm.bias is not None:
            return op("LayerNormalization", x, weight, self.constant(norm.bias), epsilon=norm.epsilon)
        if self.opset >= _RMS_NORM_OPSET:
            return op("RMSNormalization", x, weight, epsilon=norm.epsilon)
        if self.fused:
            return op("SimplifiedLayerNormalization", x, weight, epsilon=norm.epsilon)
        mean_square = op("ReduceMean", op("Pow", x, 2.0), [-1])
        return op("Mul", op("Div", x, op("Sqrt", op("Add", mean_square, float(norm.epsilon)))), weight)

    def linear(self, x: str, *layers: Linear) -> str:
        if self.precision != "int8":
            return self.float_product(x, layers, self.precision)
        return self._integer_head(x) if layers == (self.model.head,) else self._integer_product(x, layers)

    def feed_forward(self, x: str, block: FeedForward) -> str:
        hidden = self.linear(x, block.up)
        if self.precision == "int8" and self.stack.activation == "relu" and not block.gate:
            return self._integer_product(hidden, (block.down,), rectify=True)
        hidden = self.graph.activate(hidden, self.stack.activation)
        if block.gate:
            hidden = self.op("Mul", hidden, self.linear(x, block.gate))
        # T5's hidden values have outliers, which overflow float16, and after a gate cost int8 accuracy.
        if block.norm.bias is None and (self.precision == "float16" or block.gate):
            return self.float_product(hidden, (block.down,), self.value_dtype)
        return self.linear(hidden, block.down)

    def relative_bias(self, distances: str) -> str:
        """T5's attention bias for key minus query positions, with the heads as a new first axis."""
        table = self.stack.relative_bias
        assert table is not None
        reach = table.shape[1] // 2
        columns = self.op("Add", self.op("Clip", distances, -reach, reach), reach)
        return self.op("Gather", self.constant(table), columns, axis=1)

    def to_state(self, x: str) -> str:
        return x if self.state_dtype == "float32" else self.graph.cast(x, self.state_dtype)

    def from_state(self, x: str) -> str:
        return x if self.state_dtype == "float32" else self.graph.cast(x, "float32")

    def attention_weights(self, scores: str, bias: str | None, visible: str) -> str:
        """From products of queries and keys to probabilities, both in the state's type."""
        scores = self.from_state(scores)
        if bias:
            scores = self.op("Add", scores, bias)
        return self.to_state(self.op("Softmax", self.op("Where", visible, scores, -np.inf)))

    def weigh(
        self, query: str, key: str, value: str, bias: str | None, visible: str, relative: Relative | None = None
    ) -> str:
        """Attention. `query` is scaled. All are [rows, heads, positions, head_size], but `key` is transposed."""
        op = self.op
        scores = op("MatMul", query, key)
        if relative:
            tables, distances = relative
            reach, dtype = len(tables.keys) // 2, self.state_dtype
            places = op("Expand", op("Add", op("Clip", distances, -reach, reach), reach), op("Shape", scores))
            by_distance = op("MatMul", query, np.ascontiguousarray(tables.keys.T, dtype))
            scores = op("Add", scores, op("GatherElements", by_distance, places, axis=3))
        weights = self.attention_weights(scores, bias, visible)
        attended = op("MatMul", weights, value)
        if relative:
            zeros = op("Expand", np.float32(0), op("Shape", by_distance))
            sums = op("ScatterElements", zeros, places, self.from_state(weights), axis=3, reduction="add")
            attended = op("Add", attended, op("MatMul", self.to_state(sums), tables.values.astype(dtype)))
        return attended

    def scaled(self, query: str) -> str:
        scale = float(self.stack.attention_scale)
        return query if scale == 1 else self.op("Mul", query, scale)

    @cached_property
    def _zero_points(self) -> str:
        """Each row's zero point."""
        return self.op("Expand", np.uint8(128), self.op("Concat", self.op("Shape", self.positions), [1], axis=0))

    def weight(self, layers: tuple[Linear, ...], dtype: str) -> str:
        """The layers' weights end to end, as [out, in]. A head tied to the embedding is stored once."""
        key = (*(id(layer.weight) for layer in layers), dtype)
        return self.graph.stored(key, lambda: [_stacked(layers).astype(dtype, copy=False)])[0]

    def float_product(self, x: str, layers: tuple[Linear, ...], dtype: str) -> str:
        """`x` is [tokens, width], and `dtype` is the precision within the product."""
        operands = [self.weight(layers, dtype)]
        if (bias := stacked_bias(layers)) is not None:
            operands += self.graph.stored((*layers, dtype), lambda: [bias.astype(dtype)])
        if dtype == "float32":
            return self.op("Gemm", x, *operands, transB=1)
        return self.graph.cast(self.op("Gemm", self.graph.cast(x, dtype), *operands, transB=1), "float32")

    def _integer_head(self, x: str) -> str:
        """T5's head is given a few huge channels, which weigh on all tokens alike and would take all of a row's range.

        So each channel's weights are centred and brought to one spread, and its input is scaled the other way.
        """
        head = self.model.head
        mean, spread = head.weight.mean(0), np.maximum(head.weight.std(0), np.float32(1e-12))
        self.shifts = self.op("Gemm", x, mean[None], transB=1)
        return self._integer_product(
            self.op("Mul", x, spread), (head,), weights=lambda _: (head.weight - mean) / spread
        )

    def _integer_product(
        self,
        x: str,
        layers: tuple[Linear, ...],
        rectify: bool = False,
        weights: Callable[[tuple[Linear, ...]], Weights] | None = None,
    ) -> str:
        """One scale for each row of `x`, so that no row's result depends on the others.

        With `rectify`, rounding to unsigned bytes stands in for a ReLU and spends all 255 levels on positive values.
        """
        op, zero = self.op, np.uint8(0 if rectify else 128)
        if x not in self._quantized:
            scales = op("Mul", op("ReduceMax", x if rectify else op("Abs", x), [1]), 1 / (255 if rectify else 127))
            if rectify or not self.fused:  # the fused product multiplies whatever 0 / 0 rounds to by 0
                scales = op("Max", scales, 1e-12)
            zeros = [] if rectify else [self._zero_points]
            whole_row = layers[0].weight.shape[1]
            self._quantized[x] = op("QuantizeLinear", x, scales, *zeros, axis=1, block_size=whole_row), scales
        rounded, scales = self._quantized[x]
        weight, weight_scales = self.graph.stored(
            (*layers, "int8"), lambda: quantize_matrix((weights or _stacked)(layers))
        )
        if self.fused:
            y = op("com.microsoft.MatMulIntegerToFloat", rounded, weight, scales, weight_scales, zero)
        else:
            y = self.graph.cast(op("MatMulInteger", rounded, weight, zero), "float32")
            y = op("Mul", op("Mul", y, weight_scales), scales)
        if (bias := stacked_bias(layers)) is not None:
            y = op("Add", y, *self.graph.stored((*layers, "float32"), lambda: [bias]))
        return y


def _stacked(layers: tuple[Linear, ...]) -> NDArray[np.float32]:
    return layers[0].weight if len(layers) == 1 else np.concatenate([layer.weight for layer in layers])


def stacked_bias(layers: tuple[Linear, ...]) -> NDArray[np.float32] | None:
    bias = np.concatenate(
        [np.zeros(len(each.weight), np.float32) if each.bias is None else each.bias for each in layers]
    )
    return bias if bias.any() else None


def quantize_matrix(weight: NDArray[np.float32]) -> list[NDArray[Any]]:
    """Signed bytes as [in, out], and a scale for each output."""
    rounded, scales = quantize_rows(weight, _WEIGHT_LEVELS)
    return [rounded.T, scales[:, 0]]


def quantize_rows(x: NDArray[np.float32], levels: int) -> list[NDArray[Any]]:
    scales = np.maximum(np.abs(x).max(axis=1, keepdims=True), np.float32(1e-12)) / levels
    return [np.rint(x / scales).astype(np.int8), scales]
