"""A tensor model as clients see it: its own signature, narrowed and reshaped as the operator declared."""

import numpy as np

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import ANY, Arrays, describe
from seqserve.errors import ModelError
from seqserve.runtimes.model import TensorModel
from seqserve.store.config import ModelConfig, TensorConfig


class Declared:
    """A `TensorModel`. Raises ModelError where the declarations contradict the model."""

    def __init__(self, model: TensorModel, config: ModelConfig) -> None:
        self._model = model
        self.providers, self.warnings, self.warm_runs = model.providers, model.warnings, model.warm_runs
        self.is_low_precision, self.likely_shapes = model.is_low_precision, model.likely_shapes
        inputs = _narrowed("input", config.inputs, model.inputs)
        self.inputs = [inputs.get(spec.name, spec) for spec in model.inputs]
        self.outputs = list(_narrowed("output", config.outputs, model.outputs).values()) or model.outputs
        self._input_shapes = {each.name: (each.shape, each.reshape) for each in config.inputs}
        self._output_shapes = {each.name: (each.reshape, each.shape) for each in config.outputs}
        if padding := config.padding:
            _check_names("`padding` names the input", list(padding.inputs), self.inputs)
            _check_names("`padding` names the output", padding.outputs, self.outputs)

    def run(self, inputs: Arrays, timeout: float | None = None) -> Arrays:
        if self._input_shapes:
            inputs = {
                name: _reshaped(array, *self._input_shapes.get(name, (None, None))) for name, array in inputs.items()
            }
        outputs = self._model.run(inputs, timeout)
        if not self._output_shapes:
            return outputs
        if not outputs.keys() & self._output_shapes:
            raise ModelError(f"`outputs` names none of the model's outputs, which are {', '.join(outputs)}.")
        return {
            name: _reshaped(outputs[name], *shapes) for name, shapes in self._output_shapes.items() if name in outputs
        }


def _check_names(what: str, names: list[str], specs: list[TensorSpec]) -> None:
    known = [spec.name for spec in specs]
    if known and (unknown := [name for name in names if name not in known]):
        raise ModelError(f"{what} {unknown[0]!r}, but the model has {', '.join(known)}.")


def _narrowed(side: str, declared: list[TensorConfig], specs: list[TensorSpec]) -> dict[str, TensorSpec]:
    _check_names(f"The configuration declares the {side}", [each.name for each in declared], specs)
    own, narrowed = {spec.name: spec for spec in specs}, {}
    for each in declared:
        spec = own.get(each.name, TensorSpec(each.name, ANY, None))
        inner = each.shape if each.reshape is None else each.reshape
        sizes = inner if spec.shape is None else spec.shape
        agree = len(inner) == len(sizes) and all(
            -1 in pair or pair[0] == pair[1] for pair in zip(inner, sizes, strict=True)
        )
        if not agree or spec.datatype not in (ANY, each.datatype) or (each.optional and not spec.optional):
            stated = TensorSpec(each.name, each.datatype, inner, each.optional)
            raise ModelError(
                f"The configuration declares the {side} {describe(stated)}, but the model has {describe(spec)}."
            )
        shape = list(map(max, inner, sizes)) if each.reshape is None else each.shape
        narrowed[each.name] = TensorSpec(each.name, each.datatype, shape, each.optional)
    return narrowed


def _reshaped(array: np.ndarray, old: list[int] | None, new: list[int] | None) -> np.ndarray:
    """The variable sizes keep their order."""
    if old is None or new is None:
        return array
    variable = (size for size, stated in zip(array.shape, old, strict=False) if stated == -1)
    return array.reshape([next(variable, -1) if size == -1 else size for size in new])
