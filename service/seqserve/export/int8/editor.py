"""What the pass needs to change somebody else's graph: its constants, and new nodes whose names clash with none."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from seqserve.export.onnx.builder import Builder, WeightsFile
from seqserve.runtimes.native import INT8_PREFIX

# What exporters leave between a weight and its use: ties, transposes, reordered gates, weight norms.
_FOLDED = {"Constant", "Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice"}
_FOLDED |= {"Concat", "Split", "Gather", "MatMul", "Add", "Sub", "Mul", "Div", "ReduceL2", "Shape", "Expand"}


class Constants:
    """The values of a graph that follow from its weights alone."""

    def __init__(self, graph: GraphProto, opset: int, outer: "Constants | None" = None) -> None:
        self._opset, self._outer = opset, outer
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._makers = {name: node for node in graph.node for name in node.output}
        self._own = {*self._tensors, *self._makers, *(each.name for each in graph.input)}
        self._origins = {name: {name} for name in self._tensors}  # of each constant, the initializers behind it
        for node in graph.node:
            inputs = list(filter(None, node.input))
            if node.op_type in _FOLDED and not node.domain and all(name in self for name in inputs):
                self._origins.update(dict.fromkeys(node.output, self.origins(inputs)))

    def within(self, subgraph: GraphProto) -> "Constants":
        return Constants(subgraph, self._opset, self)

    def __contains__(self, name: str) -> bool:
        return bool(name) and name in self._scope(name)._origins

    def origins(self, names: Iterable[str]) -> set[str]:
        return {origin for name in names for origin in self._scope(name)._origins.get(name, ())}

    def floats(self, name: str, rank: int) -> NDArray[np.float32] | None:
        """The value, if it is a constant of finite float32 with this many axes."""
        if name not in self:
            return None
        value = self._scope(name)._value(name)
        return (
            value
            if value.dtype == np.float32 and value.ndim == rank and value.size and np.isfinite(value).all()
            else None
        )

    def _scope(self, name: str) -> "Constants":
        return self if name in self._own or not self._outer else self._outer._scope(name)

    def _value(self, name: str) -> NDArray[Any]:
        if name in self._tensors:
            return numpy_helper.to_array(self._tensors[name])
        node = self._makers[name]
        inputs = {each: self._scope(each)._value(each) for each in node.input if each}
        given, made = ([helper.make_empty_tensor_value_info(each) for each in side] for side in (inputs, [name]))
        evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", given, made), opsets={"": self._opset})
        [value] = evaluator.run([name], inputs)
        return np.asarray(value)


class Editor(Builder):
    def __init__(self, weights: WeightsFile, opset: int, single_steps: set[str]) -> None:
        super().__init__(weights, opset)
        self.opset = opset
        self.single_steps = single_steps  # the sequences whose length is always one
        self.frozen: set[str] = set()  # the graph's initializers that went into rounded weights
        self.min_inputs = 1  # a product of fewer stays in float32
        self.products = 0

    @property
    def constants(self) -> list[TensorProto]:
        return list(self._constants.values())

    def name(self, stem: str) -> str:
        return INT8_PREFIX + super().name(stem)

    def external(self, array: NDArray[Any], name: str = "") -> TensorProto:
        """In the weights file, which holds equal arrays once."""
        key = (array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest())
        tensor = TensorProto()
        tensor.CopyFrom(self._weights.store(key, lambda: [array])[0])
        tensor.name = name or INT8_PREFIX + tensor.name
        return tensor

    def weight(self, array: NDArray[Any]) -> str:
        tensor = self.external(array)
        self._constants[tensor.name] = tensor
        return tensor.name

    def reduce(self, operator: str, x: str) -> str:
        """Over the last axis, which is kept."""
        takes_axes = self.opset >= (13 if operator == "ReduceSum" else 18)
        return self.op(operator, x, [-1]) if takes_axes else self.op(operator, x, axes=[-1])

    def split(self, x: str, parts: int) -> list[str]:
        rest = [self.name("Split") for _ in range(parts - 1)]
        count: dict[str, Any] = {"num_outputs": parts} if self.opset >= 18 else {}
        return [self.op("Split", x, also=rest, axis=-1, **count), *rest]

    def take_nodes(self, renamed: dict[str, str] | None = None) -> list[NodeProto]:
        """The nodes that were added since the last call, with some of their values under other names."""
        nodes, self._nodes = self._nodes, []
        names = {old: new for old, new in (renamed or {}).items() if new}
        for node in nodes:
            for values in (node.input, node.output):
                values[:] = [names.get(each, each) for each in values]
        return nodes

    def put_back(self, nodes: list[NodeProto]) -> None:
        self._nodes[:0] = nodes
