"""Sums that do not depend on a batch's shape.

ONNX Runtime adds up in an order that follows the rows and the padding. The last bit then differs, which a later
rounding to int8 would magnify. In float64 it is lost when the sum is rounded back.
"""

from onnx import NodeProto

from seqserve.export.int8.editor import Constants, Editor
from seqserve.runtimes.onnx_graphs import attributes


def in_float64(editor: Editor, node: NodeProto, constants: Constants) -> list[str]:
    """For opset 15 and later."""
    x, *axes = node.input
    return [editor.op("CastLike", editor.op(node.op_type, editor.cast(x, "float64"), *axes, **attributes(node)), x)]
