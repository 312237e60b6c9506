"""Swap the native operators into a graph of the fused form. Whatever matches no pattern stays as it is."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from seqserve.runtimes.native import MAX_TOP_K, Kernels
from seqserve.runtimes.onnx_graphs import attributes

DOMAIN = "seqserve"
_NEW_INPUTS = {"weights": "uint8", "source_cells": "int32", "target_cells": "int32", "wanted": "int64"}
_GELU, _GELU_TANH, _SILU = 1, 2, 3  # as in c/kernels.h
_PACKING_THREADS = 4  # the other workers of the version wait meanwhile


@dataclass(frozen=True)
class _Product:
    """What one `Linear` does, in its order. Each string names a value of the graph, or is empty."""

    x: str
    rectified: bool
    weights: str
    scales: str = ""
    bias: str = ""
    activation: int = 0
    gate: str = ""
    residual: str = ""


class Packer:
    """Gives each matrix its place in the input `weights`, and writes them once all have one."""

    def __init__(self, kernels: Kernels) -> None:
        self.size = 0
        self._kernels = kernels
        self._matrices: list[tuple[slice, tuple[Any, ...]]] = []
        self._offsets: dict[Hashable, int] = {}

    def add(
        self, weights: NDArray[Any], rectified: bool, scales: Any, bias: Any, key: Hashable = None
    ) -> dict[str, int]:
        """Returns the attributes by which a `Linear` finds it. Matrices with one `key` are packed once."""
        offset, in_bytes = self._offsets.setdefault((key or object(), rectified), self.size), weights.dtype == np.int8
        if offset == self.size:
            self.size += self._kernels.packed_size(weights, rectified)
            self._matrices.append((slice(offset, self.size), (weights, rectified, scales, bias)))
        return {"offset": offset, "columns": weights.shape[in_bytes], "in_bytes": in_bytes, "rectified": rectified}

    def write(self, into: NDArray[np.uint8]) -> None:
        def pack(_: int) -> None:
            place, (weights, rectified, scales, bias) = self._matrices.pop()  # so that each is freed once it is packed
            self._kernels.pack(weights, rectified, scales, bias, into[place])

        with ThreadPoolExecutor(_PACKING_THREADS) as threads:
            list(threads.map(pack, range(len(self._matrices))))


class StoredArrays:
    """A graph's constants by name, and None for no name. Those in a weights file are mapped, not read."""

    def __init__(self, file: Path, constants: dict[str, TensorProto]) -> None:
        self._constants = constants
        self._mapped = cache(lambda name: np.memmap(file.with_name(name), mode="r"))

    def place(self, name: str) -> Hashable:
        """Equal for constants of several graphs that are the same bytes of a weights file."""
        return tuple(entry.value for entry in self._constants[name].external_data) or object()

    def __getitem__(self, name: str) -> Any:
        if not name:
            return None
        tensor = self._constants[name]
        if not (place := {entry.key: entry.value for entry in tensor.external_data}):
            return numpy_helper.to_array(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.ndarray(tensor.dims, dtype, self._mapped(place["location"]), int(place["offset"]))


def rewrite(file: Path, kernels: Kernels, packer: Packer) -> bytes:
    """The graph gains the input `weights`. A step keeps its caches as engine/dynamic/paged_kv_cache.py describes."""
    return _Rewriter(file, kernels, packer).model().SerializeToString()


class _Rewriter:
    def __init__(self, file: Path, kernels: Kernels, packer: Packer) -> None:
        self._kernels, self._packer = kernels, packer
        self._model = onnx.load(file, load_external_data=False)
        graph = self._model.graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._arrays = StoredArrays(file, self._constants)
        self._makers = {name: node for node in graph.node for name in node.output}
        self._products: dict[str, _Product] = {}
        self._ours: dict[str, NodeProto] = {}  # by output
        for node in graph.node:
            if product := self._product(node):
                self._products[node.output[0]] = product
            elif ours := self._attention(node) or self._source_bytes(node):
                self._ours.update(dict.fromkeys(ours.output, ours))

    def model(self) -> onnx.ModelProto:
        """With only the nodes and constants that its outputs still need."""
        graph = self._model.graph
        outputs = [each for each in graph.output if not each.name.startswith("next.")]
        if any(each.name == "logits" for each in outputs):
            names = {"top_values": TensorProto.FLOAT, "top_columns": TensorProto.INT64}
            top = self._node("Top", ["logits", "wanted"], list(names), columns=MAX_TOP_K)
            self._ours.update(dict.fromkeys(names, top))
            outputs += [helper.make_tensor_value_info(name, kind, ["rows", MAX_TOP_K]) for name, kind in names.items()]
        waiting, needed, nodes = [each.name for each in outputs], {""}, []
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                node = self._linear(name) if name in self._products else self._ours.get(name) or self._makers.get(name)
                if node:
                    nodes.append(node)
                    needed.update(node.output)
                    waiting += node.input
        if any(node.op_type in ("GroupQueryAttention", "If") for node in nodes):
            raise ValueError("its attention is of an unknown kind")
        inputs = [self._in_cells(each) for each in graph.input]
        for name, element in _NEW_INPUTS.items():
            if name in needed:
                inputs.append(helper.make_tensor_value_info(name, getattr(TensorProto, element.upper()), None))
        constants = [tensor for tensor in graph.initializer if tensor.name in needed]
        return helper.make_model(
            helper.make_graph(nodes[::-1], graph.name, inputs, outputs, constants),
            opset_imports=[*self._model.opset_import, helper.make_opsetid(DOMAIN, 1)],
            ir_version=self._model.ir_version,
        )

    def _in_cells(self, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        """Where the weights are bytes, the target's cache is float16, which is declared as its bits."""
        if not value.name.endswith((".key", ".value")):
            return value
        in_halves = value.name.startswith("target.") and any(each.scales for each in self._products.values())
        element = TensorProto.UINT16 if in_halves else value.type.tensor_type.elem_type
        return helper.make_tensor_value_info(value.name, element, None)

    def _product(self, node: NodeProto) -> _Product | None:
        """The product that ends in this node: a new one, or an earlier one with a step more."""
        first, second, *rest = [*node.input, "", ""]
        left, right = self._products.get(first), self._products.get(second)
        match node.op_type:
            case "MatMulIntegerToFloat":  # with no zero point, its rounding stands in for a ReLU
                rounding = self._makers[first]
                return _Product(rounding.input[0], len(rounding.input) == 2, second, scales=rest[1])
            case "Gemm" if attributes(node) == {"transB": 1} and second in self._constants:
                relu = self._chain(first, "Relu")
                return _Product(relu[0].input[0] if relu else first, bool(relu), second, bias=rest[0])
            case "Add" if left and second in self._constants and not (left.bias or _is_finished(left)):
                return replace(left, bias=second)
            case "Add" if right and not right.residual:
                return replace(right, residual=first)
            case "Gelu" if left and not _is_finished(left):
                return replace(left, activation=_GELU_TANH if attributes(node)["approximate"] == b"tanh" else _GELU)
            case "Mul" if left and right and not (left.gate or left.residual):
                return replace(left, gate=second)
            case "Mul" if left and not _is_finished(left) and (sigmoid := self._chain(second, "Sigmoid")):
                return replace(left, activation=_SILU) if sigmoid[0].input[0] == first else None
        return None

    def _linear(self, name: str) -> NodeProto:
        product = self._products[name]
        x, norm, settings = product.x, ["", ""], {"activation": product.activation}
        if found := self._chain(x, "LayerNormalization") or self._chain(x, "SimplifiedLayerNormalization"):
            x, *norm = [*found[0].input, ""][:3]
            settings["epsilon"] = attributes(found[0])["epsilon"]
        weights, scales, bias = (self._arrays[each] for each in (product.weights, product.scales, product.bias))
        stored = [self._arrays.place(each) for each in (product.weights, product.scales, product.bias) if each]
        settings |= self._packer.add(weights, product.rectified, scales, bias, tuple(stored))
        return self._node("Linear", [x, "weights", *norm, product.gate, product.residual], [name], **settings)

    def _attention(self, node: NodeProto) -> NodeProto | None:
        if node.op_type == "If":  # a branch for each beam width, of which the first has no more than the attention
            [stock] = attributes(node)["then_branch"].node
            kind, inputs = "CrossAttention", [stock.input[0], *stock.input[3:5], "source_cells", "lengths"]
        elif found := self._chain(node.output[0], "Reshape", "GroupQueryAttention", "Unsqueeze"):
            stock = found[1]
            kind, inputs = "SelfAttention", [found[2].input[0], *stock.input[3:5], "target_cells", "positions"]
        elif found := self._chain(node.output[0], "Gather", "Reshape", "GroupQueryAttention", "Gather"):
            stock = found[2]
            kind, inputs = "EncoderAttention", [found[3].input[0], "lengths"]
        else:
            return None
        if bias := "".join(stock.input[10:11]):  # we take the table that it is gathered from
            while bias not in self._constants:
                bias = self._makers[bias].input[0]
            inputs.append(bias)
        settings = attributes(stock)
        return self._node(kind, inputs, node.output[:1], heads=settings["kv_num_heads"], scale=settings["scale"])

    def _source_bytes(self, node: NodeProto) -> NodeProto | None:
        """The encoder's rounding of a key or a value, with one scale for each input and channel."""
        if (found := self._chain(node.output[0], "QuantizeLinear", "Div")) and (
            spread := self._chain(found[1].input[1], "Gather", "Squeeze")
        ):
            return self._node("QuantizeColumns", [found[1].input[0], "lengths"], [node.output[0], spread[1].input[0]])
        return None

    def _chain(self, name: str, *operators: str) -> list[NodeProto]:
        """The node that makes a value, the one that makes its first input, and so on, if they are these operators."""
        nodes = []
        for operator in operators:
            if not (node := self._makers.get(name)) or node.op_type != operator:
                return []
            nodes.append(node)
            name = node.input[0]
        return nodes

    def _node(self, kind: str, inputs: list[str], outputs: list[str], **settings: Any) -> NodeProto:
        return helper.make_node(kind, inputs, outputs, domain=DOMAIN, path=self._kernels.number, **settings)


def _is_finished(product: _Product) -> bool:
    return bool(product.activation or product.gate or product.residual)
