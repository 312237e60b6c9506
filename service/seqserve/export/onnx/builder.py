"""Build an ONNX graph node by node, with its large constants in a file that several graphs share."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from seqserve.families.transformer import Activation

_ALIGNMENT_BYTES = 4096  # of large tensors, so that a runtime can map them instead of reading them

Operand = str | int | float | list[int] | np.generic | NDArray[Any]  # a value's name, or a constant
Branch = Callable[[], list[str]]  # adds nodes, and gives the names of their results


class WeightsFile:
    def __init__(self, file: BinaryIO, on_matrix: Callable[[], None]) -> None:
        self._file = file
        self._on_matrix = on_matrix
        self._stored: dict[Hashable, list[TensorProto]] = {}

    def store(self, key: Hashable, make: Callable[[], Sequence[NDArray[Any]]]) -> list[TensorProto]:
        """The arrays are made and written only the first time that a key is seen."""
        if key not in self._stored:
            self._stored[key] = [self._write(array) for array in make()]
            self._on_matrix()
        return self._stored[key]

    def _write(self, array: NDArray[Any]) -> TensorProto:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT_BYTES))
        offset = self._file.tell()
        self._file.write(np.ascontiguousarray(array).data)
        tensor = TensorProto(name=f"weight.{offset}", dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in (("location", Path(self._file.name).name), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        return tensor


class Builder:
    def __init__(self, weights: WeightsFile, opset: int = 21) -> None:
        self._weights = weights
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._domains = {"": opset}
        self._count = 0

    def input(self, name: str, dtype: str, shape: Sequence[int | str]) -> str:
        self._inputs.append(_describe(name, dtype, shape))
        return name

    def output(self, name: str, dtype: str, shape: Sequence[int | str], value: str | None = None) -> None:
        """`value` is renamed, not copied. Leave it out where a node already writes to `name`."""
        for node in self._nodes if value else ():
            for names in (node.input, node.output):
                names[:] = [name if each == value else each for each in names]
        self._outputs.append(_describe(name, dtype, shape))

    def stored(self, key: Hashable, make: Callable[[], Sequence[NDArray[Any]]]) -> list[str]:
        tensors = self._weights.store(key, make)
        self._constants.update({tensor.name: tensor for tensor in tensors})
        return [tensor.name for tensor in tensors]

    def op(self, operator: str, *operands: Operand, also: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node, such as `Add` or `com.microsoft.Gelu`. Returns its first output; `also` names the others."""
        domain, _, operator = operator.rpartition(".")
        self._domains.setdefault(domain, 1)
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = self.name(operator)
        self._nodes.append(helper.make_node(operator, names, [result, *also], result, domain=domain, **attributes))
        return result

    def cast(self, x: str, dtype: str) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def split(self, x: str, parts: int) -> list[str]:
        rest = [self.name("Split") for _ in range(parts - 1)]
        return [self.op("Split", x, also=rest, axis=-1, num_outputs=parts), *rest]

    def activate(self, x: str, activation: Activation) -> str:
        match activation:
            case "relu":
                return self.op("Relu", x)
            case "silu":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case gelu:
                return self.op("Gelu", x, approximate="tanh" if gelu == "gelu_tanh" else "none")

    def choose(self, condition: str, then: Branch, otherwise: Branch) -> list[str]:
        """An `If`. Both branches give values of the same types."""
        branches = {"then_branch": self._branch(then), "else_branch": self._branch(otherwise)}
        rest = [self.name("If") for _ in branches["then_branch"].output[1:]]
        return [self.op("If", condition, also=rest, **branches), *rest]

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def model(self) -> ModelProto:
        graph = helper.make_graph(self._nodes, "seqserve", self._inputs, self._outputs, list(self._constants.values()))
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._domains.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=10 if self._domains[""] < 23 else 11, producer_name="seqserve"
        )

    def _branch(self, build: Branch) -> GraphProto:
        outer, self._nodes = self._nodes, []
        results = [helper.make_empty_tensor_value_info(name) for name in build()]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, self.name("branch"), [], results)

    def _constant(self, value: Operand) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = self.name("constant")
        self._constants[name] = numpy_helper.from_array(array, name)
        return name


def _describe(name: str, dtype: str, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
