"""The operator's `probes` file: inputs at one or several shapes, each with any outputs that are known to be right."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import ANY, DATATYPES, FLOATS, Arrays, conform, from_array, from_values, to_array
from seqserve.engine.tensor.trials import Trials, differ
from seqserve.errors import InvalidRequest, ModelError
from seqserve.runtimes.model import TensorModel


class Sample(NamedTuple):
    inputs: Arrays  # in the signature's datatypes
    known: Arrays  # some of its outputs, or none


def read(path: Path, specs: Sequence[TensorSpec]) -> list[Sample]:
    """An array is named NAME, or CASE/NAME where there are several cases. Raises ModelError."""
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in file.files}
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        fix = "write it with numpy.savez, with an array for each input"
        raise ModelError(f"The probes file {path.name} cannot be read ({error}); {fix}.") from error
    names = {spec.name for spec in specs}
    # A tensor's own name may have slashes, so a case is known by its inputs.
    labels = {key.partition("/")[0] for key in arrays.keys() - names if key.partition("/")[2] in names}
    cases: defaultdict[str, Arrays] = defaultdict(dict)
    for key, array in arrays.items():
        label, _, name = key.partition("/")
        if label in labels and name:
            cases[label][name] = array
        else:
            cases[""][key] = array
    try:
        return [_sample(each, specs) for each in list(cases.values()) or [{}]]
    except InvalidRequest as error:
        raise ModelError(f"The probes file {path.name} does not fit the model. {error}") from error


def check(model: TensorModel, trials: Trials, samples: list[Sample], file_name: str) -> None:
    """Raises ModelError unless the model gives the known outputs, or TimeoutError."""
    for sample in (each for each in samples if each.known):
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in sample.inputs.items())
        if not (cases := trials.cases(model, [sample.inputs])):
            raise ModelError(f"The model fails on {shapes} of {file_name}: {trials.refusals[-1]}")
        outputs = cases[0].outputs
        if unknown := sorted(sample.known.keys() - outputs.keys()):
            raise ModelError(
                f"The probes file {file_name} has {unknown[0]!r}, which is neither an input nor an output; "
                f"the outputs are {', '.join(outputs)}."
            )
        got = {name: outputs[name] for name in sample.known}
        known = {name: _like(got[name], array) for name, array in sample.known.items()}
        if (fault := differ(got, known)) and (not model.is_low_precision() or differ(got, known, low_precision=True)):
            raise ModelError(
                f"For {shapes} it does not give the known outputs of {file_name}: {fault}. A trace records only what "
                f"its example did; export the model again, or save its own outputs in {file_name} if it was retrained."
            )


def _sample(arrays: Arrays, specs: Sequence[TensorSpec]) -> Sample:
    datatypes = {spec.name: spec.datatype for spec in specs}
    if missing := [spec.name for spec in specs if not spec.optional and spec.name not in arrays]:
        others = "".join(f", and it has no input {name!r}" for name in sorted(arrays.keys() - datatypes.keys())[:1])
        raise InvalidRequest(f"The model needs the input {missing[0]!r}{others}.")
    tensors = {
        name: from_array(array.astype(np.float32) if array.dtype == float else array)
        if datatypes[name] == ANY
        else from_values(name, array.ravel().tolist(), datatypes[name], array.shape)
        for name, array in arrays.items()
        if name in datatypes
    }
    inputs = {name: to_array(tensor) for name, tensor in conform(tensors, specs).items()}
    return Sample(inputs, {name: array for name, array in arrays.items() if name not in datatypes})


def _like(output: np.ndarray, known: np.ndarray) -> np.ndarray:
    """In the output's datatype, where both are numbers of one kind or both are strings."""
    kinds = {"BYTES": "U", "BOOL": "b"} | dict.fromkeys(FLOATS, "fiu")
    if known.dtype.kind not in kinds.get(DATATYPES[output.dtype], "iu"):
        raise ModelError(f"The probes file has {known.dtype} for an output of {DATATYPES[output.dtype]}; convert it.")
    return known.astype(output.dtype)
