"""Sums that do not depend on a batch's shape.

ONNX Runtime adds up in an order that follows the rows and the padding, which changes the last bit. In float64 that
bit is lost when the sum is rounded back.
"""

from onnx import GraphProto, TensorProto, helper

from seqserve.runtimes import onnx_graphs


def in_float64(graph: GraphProto) -> None:
    """Rewrite each ReduceSum and ReduceMean in place. The graph needs opset 15 or later."""
    nodes = []
    for node in graph.node:
        for inner in onnx_graphs.subgraphs(node):
            in_float64(inner)
        if node.op_type not in ("ReduceSum", "ReduceMean"):
            nodes.append(node)
            continue
        x, result = node.input[0], node.output[0]
        node.input[0], node.output[0] = terms, total = f"{result}.terms", f"{result}.total"
        nodes += [
            helper.make_node("Cast", [x], [terms], to=TensorProto.DOUBLE),
            node,
            helper.make_node("CastLike", [total, x], [result]),
        ]
    onnx_graphs.replace(graph.node, nodes)
