"""Products with constant weights, and embeddings, in int8."""

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from seqserve.export.int8.editor import Constants, Editor
from seqserve.export.onnx.layers import quantize_matrix, quantize_rows
from seqserve.runtimes.onnx_graphs import attributes

Floats = NDArray[np.float32]

_MAX_INPUTS = 1 << 16  # beyond which a sum of products of bytes may overflow
_MAX_UNEVENNESS = 8  # of the largest channel's weights to the smallest's
_MIN_EMBEDDING_WIDTH = 32


def product(editor: Editor, x: str, weight: Floats, bias: Floats | None = None) -> str:
    """x @ weight + bias, for a weight of [inputs, outputs]. Each row of `x` has its own scale, and so its own result.

    The steps are those of the native `Linear`, in its order, so that the two give the same bits.
    """
    op = editor.op
    if not editor.min_inputs <= len(weight) <= _MAX_INPUTS:
        y = op("MatMul", x, editor.weight(weight))
        return y if bias is None else op("Add", y, editor.weight(bias))
    editor.products += 1
    if _is_uneven(spread := _spread(weight)):
        # Small weights often meet large inputs, as where features have their own units. Evening out keeps both.
        x, weight = op("Mul", x, editor.weight(spread)), weight / spread[:, None]
    rounded, weight_scales = quantize_matrix(weight.T)
    sizes, zero = op("Abs", x), np.uint8(128)
    # ReduceMax may skip a NaN, which the sum keeps.
    peaks = op("Add", editor.reduce("ReduceMax", sizes), op("Mul", editor.reduce("ReduceSum", sizes), 0.0))
    scales = op("Max", op("Mul", peaks, 1 / 127), 1e-12)
    levels = op("QuantizeLinear", op("Mul", x, op("Div", 1.0, scales)), 1.0, zero)
    sums = editor.cast(op("MatMulInteger", levels, editor.weight(rounded), zero), "float32")
    y = op("Mul", sums, op("MatMul", scales, editor.weight(weight_scales[None])))
    return y if bias is None else op("Add", y, editor.weight(bias))


def matmul(editor: Editor, node: NodeProto, constants: Constants) -> list[str] | None:
    x, weights = node.input
    if x in constants or (weight := constants.floats(weights, 2)) is None or len(weight) < editor.min_inputs:
        return None
    return [product(editor, x, weight)]


def gemm(editor: Editor, node: NodeProto, constants: Constants) -> list[str] | None:
    (x, weights, added, *_), settings = [*node.input, ""], attributes(node)
    if x in constants or (weight := constants.floats(weights, 2)) is None:
        return None
    weight = (weight.T if settings.get("transB") else weight) * np.float32(settings.get("alpha", 1))
    if len(weight) < editor.min_inputs:
        return None
    y = product(editor, editor.op("Transpose", x) if settings.get("transA") else x, weight)
    if added and (beta := float(settings.get("beta", 1))):
        y = editor.op("Add", y, added if beta == 1 else editor.op("Mul", added, beta))
    return [y]


def embedding(editor: Editor, node: NodeProto, constants: Constants) -> list[str] | None:
    """A narrow table, or one whose columns have units of their own, is data and stays as it is."""
    weights, ids = node.input
    if attributes(node).get("axis", 0) or ids in constants or (table := constants.floats(weights, 2)) is None:
        return None
    if table.shape[1] < _MIN_EMBEDDING_WIDTH or _is_uneven(_spread(table.T)):
        return None
    rounded, scales = (editor.op("Gather", editor.weight(each), ids) for each in quantize_rows(table, 127))
    return [editor.op("Mul", editor.cast(rounded, "float32"), scales)]


def _spread(weight: Floats) -> Floats:
    """The typical size of each row's values."""
    spread: Floats = np.maximum(np.abs(weight).mean(1), np.float32(1e-12))
    return spread


def _is_uneven(spread: Floats) -> bool:
    return bool(spread.max() > _MAX_UNEVENNESS * spread.min())
