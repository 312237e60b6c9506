"""A bare `model.pt`."""

import copy
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import ANY, DTYPES, Arrays
from seqserve.errors import ModelError
from seqserve.runtimes.options import RuntimeOptions
from seqserve.runtimes.torchscript import load_module, optimized, running, switches

_SCALARS = {"int": "INT64", "float": "FP64", "bool": "BOOL", "str": "BYTES"}
_NAMED_TENSORS = "Dict[str, Tensor]"

log = logging.getLogger(__name__)


class TorchScriptModel:
    """A `TensorModel`. `inputs` and `outputs` are the operator's names for them, if any."""

    def __init__(self, path: Path, options: RuntimeOptions, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._switches = switches(options)
        self._device = options.torch_device or "cpu"
        self.providers = [options.provider]
        self.warm_runs = 2 if "executor" in self._switches else 0
        self.warnings: list[str] = []

        def load() -> Any:
            return optimized(load_module(path, options), self._switches)

        saved = load_module(path, options)
        graph = saved.inlined_graph  # its nodes live only as long as it does
        constants = (value.toIValue() for node in graph.nodes() for value in node.inputs())  # a frozen one's weights
        weights = [*saved.state_dict().values(), *constants]
        self._is_low_precision = "quantized::" in str(graph) or any(
            getattr(each, "dtype", None) in (torch.float16, torch.bfloat16) for each in weights
        )
        self._shapes = _likely_shapes([*saved.named_parameters()] or [("", each) for each in weights])
        self._module = _fresh_modules(saved, optimized(saved, self._switches), load, self.warnings)

        schema = saved.forward.schema
        arguments = schema.arguments[1:]
        self._takes_dict = bool(inputs) and [str(each.type) for each in arguments] == [_NAMED_TENSORS]
        if self._takes_dict:
            self.inputs = [TensorSpec(name, ANY, None, optional=True) for name in inputs]
        else:
            self._arguments = dict(zip(_names([each.name for each in arguments], inputs), arguments, strict=True))
            self.inputs = [spec for name, each in self._arguments.items() if (spec := _input(name, each))]
        self._output_names = {_position(name, number): name for number, name in enumerate(outputs)}
        kinds = {self._output_name(n): kind for n, kind in enumerate(_output_types(schema.returns[0].type) or [])}
        self.outputs = [spec for name, kind in kinds.items() if (spec := _spec(name, kind))]

    def run(self, inputs: Arrays, timeout: float | None = None) -> Arrays:
        if timeout is None:
            return self._run(inputs)
        timer = threading.Timer(timeout, _give_up)
        timer.start()
        try:
            return self._run(inputs)
        finally:
            timer.cancel()

    def is_low_precision(self) -> bool:
        return self._is_low_precision

    def likely_shapes(self) -> list[list[int]]:
        return self._shapes

    def _run(self, inputs: Arrays) -> Arrays:
        with running(self._switches, self.providers == ["cuda"]):
            if self._takes_dict:
                result = self._module()({name: to_tensor(array, self._device) for name, array in inputs.items()})
            else:
                values = {
                    each.name: self._value(inputs[name], each.type) if name in inputs else None
                    for name, each in self._arguments.items()
                    if name in inputs or not each.has_default_value()
                }
                result = self._module()(**values)
            found = enumerate(leaves(result, ""))
            return {key or self._output_name(n): to_array(value) for n, (key, value) in found if value is not None}

    def _output_name(self, number: int) -> str:
        return self._output_names.get(number, f"output_{number}")

    def _value(self, array: np.ndarray, kind: Any) -> Any:
        return to_tensor(array, self._device) if "Tensor" in str(kind) else array.tolist()


def to_tensor(array: np.ndarray, device: str) -> torch.Tensor:
    array = array.copy()  # the module may write to it
    if array.dtype == DTYPES["BF16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def _give_up() -> None:
    log.error("A probe passed probe_timeout. TorchScript cannot be interrupted, so this worker stops.")
    os._exit(1)


def _likely_shapes(weights: Sequence[tuple[str, Any]]) -> list[list[int]]:
    """What the first layer takes, if it is recurrent, linear or a convolution."""
    for name, weight in weights:
        if isinstance(weight, torch.Tensor) and weight.dim() > 1:
            _, width, *kernel = weight.shape
            if kernel:
                return [[-1, width, *[-1] * len(kernel)]]
            return [[-1, -1, width]] if "weight_ih_l" in name else [[-1, width], [-1, -1, width]]
    return []


def _fresh_modules(saved: Any, module: Any, load: Callable[[], Any], warnings: list[str]) -> Callable[[], Any]:
    """Return a source of modules that no earlier run has changed.

    Freezing turns every attribute that is never written into a constant, so those that remain are the state.
    """
    try:
        graph = optimized(saved, {"freeze"}).graph
    except RuntimeError:
        return lambda: copy.deepcopy(module)
    aliases = graph.alias_db()
    constants = (node.output() for node in graph.findAllNodes("prim::Constant"))
    if any(str(value.type()) == "Tensor" and aliases.has_writers(value) for value in constants):
        warnings.append("The module writes to a tensor that tracing made a constant, so it is loaded for every run.")
        return load
    if graph.findAllNodes("prim::GetAttr") or graph.findAllNodes("prim::SetAttr"):
        return lambda: copy.deepcopy(module)
    return lambda: module


def _position(name: str, otherwise: int) -> int:
    """Triton's NAME__2 is the third argument or result, as is our own output_2."""
    numbered = re.search(r"(?:__|^output_)(\d+)$", name)
    return int(numbered[1]) if numbered else otherwise


def _names(arguments: list[str], stated: Sequence[str]) -> list[str]:
    if set(stated) <= set(arguments):
        return arguments
    by_position = {_position(name, number): name for number, name in enumerate(stated)}
    if max(by_position) >= len(arguments) or len(by_position) < len(stated):
        raise ModelError(f"`inputs` names {', '.join(stated)}, but forward takes {', '.join(arguments) or 'nothing'}.")
    if misplaced := [name for at, name in by_position.items() if name in arguments and arguments[at] != name]:
        raise ModelError(f"`inputs` has {misplaced[0]!r} out of place; forward takes {', '.join(arguments)}.")
    return [by_position.get(number, name) for number, name in enumerate(arguments)]


def _input(name: str, argument: Any) -> TensorSpec | None:
    optional = argument.has_default_value() or argument.type.kind() == "OptionalType"
    if spec := _spec(name, argument.type):
        spec.optional = optional
    elif not optional:
        fix = (
            "name its keys under `inputs`"
            if str(argument.type) == _NAMED_TENSORS
            else "wrap the module in one that takes tensors"
        )
        raise ModelError(f"forward's argument {name!r} is a {argument.type}, which no request can give; {fix}.")
    return spec


def _spec(name: str, kind: Any) -> TensorSpec | None:
    """For a tensor, a number, a string, or nested lists of those two."""
    shape = []
    while kind.kind() in ("OptionalType", "ListType"):
        shape += [-1] * (kind.kind() == "ListType")
        kind = kind.getElementType()
    if str(kind) in _SCALARS:
        return TensorSpec(name, _SCALARS[str(kind)], shape)
    return TensorSpec(name, ANY, None) if str(kind) == "Tensor" and not shape else None


def _output_types(kind: Any) -> list[Any] | None:
    """None where the number of results, or their names, are known only from a run."""
    if kind.kind() != "TupleType":
        return [kind] if _spec("", kind) or kind.kind() == "NoneType" else None
    parts = [_output_types(element) for element in kind.elements()]
    return None if None in parts else [leaf for part in parts for leaf in part or []]


def leaves(result: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Each result, with its path where a dictionary names it."""
    if isinstance(result, dict):
        for name, value in result.items():
            yield from leaves(value, f"{key}.{name}" if key else str(name))
    elif isinstance(result, tuple) or (isinstance(result, list) and not _is_plain(result)):
        for number, value in enumerate(result):
            yield from leaves(value, key and f"{key}.{number}")
    else:
        yield key, result


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, int | float | str)


def to_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        array = np.array(value)
        return np.array(value, object) if array.dtype.kind == "U" else array
    tensor = value.detach().to_dense().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(DTYPES["BF16"])
    return tensor.numpy()
