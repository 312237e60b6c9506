"""Swap the native operators into any graph that `export/int8` wrote: `Linear` for each product, `Top` after logits."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from seqserve.runtimes import onnx_graphs
from seqserve.runtimes.native import INT8_PREFIX, MAX_TOP_K, WANTED, WEIGHTS, Kernels
from seqserve.runtimes.native.rewrite import DOMAIN, Packer, StoredArrays


class _Product(NamedTuple):
    x: str
    weights: str
    scales: str
    bias: str = ""
    residual: str = ""


def rewrite(file: Path, kernels: Kernels, packer: Packer, ranks: bool = False) -> bytes:
    """The graph gains the input `WEIGHTS`. With `ranks`, it gains `WANTED` too, and `Top`'s two outputs."""
    model = onnx.load(file, load_external_data=False)
    graph = model.graph
    _Rewriter(file, graph, kernels, packer).replace_products(graph)
    graph.input.append(helper.make_tensor_value_info(WEIGHTS, TensorProto.UINT8, None))
    if ranks:
        _append_top(graph, kernels)
    onnx_graphs.prune(graph)
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return model.SerializeToString()


def _append_top(graph: GraphProto, kernels: Kernels) -> None:
    logits = "logits"
    if any(logits in onnx_graphs.reads(node) for node in graph.node):  # `Top` changes its input, so it gets a copy
        graph.node.append(helper.make_node("Concat", [logits], [logits := f"{INT8_PREFIX}logits"], axis=0))
    outputs = {f"{INT8_PREFIX}top_values": TensorProto.FLOAT, f"{INT8_PREFIX}top_columns": TensorProto.INT64}
    graph.node.append(
        helper.make_node("Top", [logits, WANTED], [*outputs], domain=DOMAIN, path=kernels.number, columns=MAX_TOP_K)
    )
    graph.input.append(helper.make_tensor_value_info(WANTED, TensorProto.INT64, None))
    graph.output.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items())


class _Rewriter:
    def __init__(self, file: Path, graph: GraphProto, kernels: Kernels, packer: Packer) -> None:
        self._kernels, self._packer = kernels, packer
        optional = {each.name for each in graph.input}
        self._constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in optional}
        self._arrays = StoredArrays(file, self._constants)
        self._packed = cache(self._pack)

    def replace_products(self, graph: GraphProto) -> None:
        ours = {name: node for node in graph.node if node.name.startswith(INT8_PREFIX) for name in node.output}
        products: dict[str, _Product] = {}
        for node in graph.node:
            for inner in onnx_graphs.subgraphs(node):
                self.replace_products(inner)
            if (
                product := _rounded_product(node, ours)
                or self._with_bias(node, products)
                or _with_residual(node, products)
            ):
                products[node.output[0]] = product
        # The steps within a product become unused, and must not be packed.
        for node in graph.node:
            if product := products.get(node.output[0]):
                node.CopyFrom(
                    helper.make_node(
                        "Linear", [product.x, WEIGHTS, "", "", "", product.residual], node.output, domain=DOMAIN
                    )
                )
        onnx_graphs.prune_nodes(graph)
        for node in graph.node:
            if product := products.get(node.output[0]):
                settings = self._packed(product.weights, product.scales, product.bias) | {"path": self._kernels.number}
                node.attribute.extend(helper.make_attribute(*each) for each in settings.items())

    def _with_bias(self, node: NodeProto, products: dict[str, _Product]) -> _Product | None:
        for first, second in (node.input, node.input[::-1]) if node.op_type == "Add" and not node.domain else ():
            product, bias = products.get(first), self._constants.get(second)
            if product and not product.bias and bias and bias.dims[:] == self._constants[product.weights].dims[1:]:
                return product._replace(bias=second)
        return None

    def _pack(self, weights: str, scales: str, bias: str) -> dict[str, Any]:
        return self._packer.add(self._arrays[weights], False, self._arrays[scales][0], self._arrays[bias])


def _with_residual(node: NodeProto, products: dict[str, _Product]) -> _Product | None:
    """Only in a recurrent cell, where both terms are known to have one shape."""
    if node.op_type == "Add" and node.name.startswith(INT8_PREFIX) and (product := products.get(node.input[1])):
        return product._replace(residual=node.input[0])
    return None


def _rounded_product(node: NodeProto, ours: dict[str, NodeProto]) -> _Product | None:
    """The product that ends in this node, as `export/int8/products.py` spells it."""
    chain: list[NodeProto] = []
    for operator in ("Mul", "Cast", "MatMulInteger", "QuantizeLinear", "Mul"):
        link = ours.get(chain[-1].input[0] if chain else node.output[0])
        if not link or link.op_type != operator:
            return None
        chain.append(link)
    return _Product(chain[-1].input[0], chain[2].input[1], ours[node.input[1]].input[1])
