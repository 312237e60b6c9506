"""A bare `model.pt2`, from `torch.export.save`. It runs as it was saved: there is nothing to optimise."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.passes import move_to_device_pass

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import DATATYPES, Arrays
from seqserve.errors import ModelError
from seqserve.runtimes.options import RuntimeOptions
from seqserve.runtimes.torchscript import configure_torch, running
from seqserve.runtimes.torchscript_model import leaves, to_array, to_tensor


class ExportedProgramModel:
    """A `TensorModel`."""

    warm_runs = 0

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        configure_torch(options)
        self._device = options.torch_device or "cpu"
        self.providers = [options.provider]
        self.warnings: list[str] = []
        try:
            with warnings.catch_warnings(action="ignore"):
                program: Any = move_to_device_pass(torch.export.load(path), self._device)
                self._module = program.module()
        except Exception as error:
            raise ModelError(
                f"torch cannot load {path.name}: {str(error).split('. ')[0]}. It must be a whole file written by "
                "torch.export.save, and not a package that AOTInductor compiled."
            ) from error
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        signature = program.graph_signature
        self._arguments = [spec.arg for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
        self._nesting = program.call_spec.in_spec
        self.inputs = [spec for each in self._arguments if (spec := _spec(each.name, values.get(each.name)))]
        results = [values.get(spec.arg.name) for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
        named = _named(program.call_spec.out_spec.unflatten(results))
        self.outputs = [spec for name, value in named.items() if (spec := _spec(name, value))]
        self._is_low_precision = "quantized" in str(program.graph) or any(
            getattr(value, "dtype", None) in (torch.float16, torch.bfloat16) for value in values.values()
        )
        constants = [each for each in program.constants.values() if isinstance(each, torch.Tensor)]
        self._saved = [(tensor, tensor.clone()) for tensor in (*self._module.buffers(), *constants)]

    def run(self, inputs: Arrays, timeout: float | None = None) -> Arrays:
        flat = [self._value(inputs[each.name], each) if each.name in inputs else each.value for each in self._arguments]
        arguments, keywords = self._nesting.unflatten(flat)
        versions = [tensor._version for tensor, _ in self._saved]
        with running(set(), self.providers == ["cuda"]):
            try:
                results = _named(self._module(*arguments, **keywords))
                return {spec.name: to_array(results[spec.name]).copy() for spec in self.outputs}
            finally:
                if versions != [tensor._version for tensor, _ in self._saved]:  # the module keeps state
                    for tensor, saved in self._saved:
                        tensor.copy_(saved)

    def is_low_precision(self) -> bool:
        return self._is_low_precision

    def likely_shapes(self) -> list[list[int]]:
        return []

    def _value(self, array: np.ndarray, argument: Any) -> Any:
        return array.item() if type(argument).__name__ == "SymIntArgument" else to_tensor(array, self._device)


def _named(result: Any) -> dict[str, Any]:
    return {key or f"output_{number}": value for number, (key, value) in enumerate(leaves(result, ""))}


def _spec(name: str, value: Any) -> TensorSpec | None:
    """None for a value that the export made a constant."""
    if isinstance(value, torch.SymInt):
        return TensorSpec(name, "INT64", [])
    if not isinstance(value, torch.Tensor):
        return None
    datatype = DATATYPES[to_array(torch.empty(0, dtype=value.dtype)).dtype]
    return TensorSpec(name, datatype, [size if isinstance(size, int) else -1 for size in value.shape])
