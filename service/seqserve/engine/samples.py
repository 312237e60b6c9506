"""Inputs to probe a tensor model with: made from its signature, or read from the operator's file."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from seqserve.errors import InvalidRequest, ModelError
from seqserve.messages import TensorSpec
from seqserve.tensors import ANY, DTYPES, FLOATS, Arrays, conform, from_array, from_values, to_array

# The size of a variable first axis, and of any other variable axis. Later pairs are for models that refuse earlier
# ones: those whose axes must be equal, long enough for a convolution, or 1.
SIZES = [(5, 7), (3, 12), (6, 6), (8, 8), (2, 32), (3, 64), (1, 7), (1, 12), (1, 1)]
# Token ids and lengths; masks and segment ids; and for models that accept little else, constants.
VARIED_INTEGERS = [(1, 5), (0, 1)]
CONSTANT_INTEGERS = [(1, 1), (0, 0)]

_MOST_GUESSES = 64


def signatures(specs: Sequence[TensorSpec], widths: list[int]) -> Iterator[list[TensorSpec]]:
    """Signatures with every datatype and rank filled in: without the optional inputs, then with them."""
    required = [spec for spec in specs if not spec.optional]
    for present in [required, specs] if len(required) < len(specs) else [required]:
        yield from map(
            list, itertools.islice(itertools.product(*(_guesses(s, widths) for s in present)), _MOST_GUESSES)
        )


def generate(specs: Sequence[TensorSpec], sizes: tuple[int, int], integers: tuple[int, int], seed: int) -> Arrays:
    """Rows differ in their least and greatest values, so that a reduction across rows shows."""
    random = np.random.default_rng(seed)
    sample = {}
    for spec in specs:
        shape = [sizes[axis > 0] if size == -1 else size for axis, size in enumerate(spec.shape or [])]
        rows, rest = (shape[0], math.prod(shape[1:])) if shape else (1, 1)
        if spec.datatype in FLOATS:
            values = random.normal(size=(rows, rest)) * random.uniform(0.5, 2, size=(rows, 1))
            if integers[0] or not shape:  # a logarithm or a root of negative values would compare only NaN
                values = np.abs(values)
        else:
            low, high = (0, 1) if spec.datatype == "BOOL" else integers
            turn = (random.permutation(rows) if shape else np.array([seed // 2]))[:, None]
            if rest == 1 or low == high:
                values = np.broadcast_to(low + turn % (high - low + 1), (rows, rest))
            else:
                values = low + turn % (high - low) + random.permuted(np.tile(np.arange(rest) % 2, (rows, 1)), axis=1)
        values = values.astype(str) if spec.datatype == "BYTES" else values
        sample[spec.name] = values.astype(DTYPES[spec.datatype]).reshape(shape)
    return sample


def read(path: Path, specs: Sequence[TensorSpec]) -> Arrays:
    """One request's inputs from an .npz file, in the signature's datatypes. Raises ModelError."""
    datatypes = {spec.name: spec.datatype for spec in specs}
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in file.files}
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        fix = "write it with numpy.savez, with an array for each input"
        raise ModelError(f"The probes file {path.name} cannot be read ({error}); {fix}.") from error
    try:
        tensors = {
            name: from_array(array.astype(np.float32) if array.dtype == float else array)
            if datatypes.get(name, ANY) == ANY
            else from_values(name, array.ravel().tolist(), datatypes[name], array.shape)
            for name, array in arrays.items()
        }
        return {name: to_array(tensor) for name, tensor in conform(tensors, specs).items()}
    except InvalidRequest as error:
        raise ModelError(f"The probes file {path.name} does not fit the model. {error}") from error


def _guesses(spec: TensorSpec, widths: list[int]) -> list[TensorSpec]:
    if spec.shape is not None:
        return [spec]
    features = [("FP32", [*[-1] * axes, width]) for width in dict.fromkeys(widths or [-1]) for axes in (1, 2)]
    guesses = [*features, ("INT64", [-1, -1]), ("INT64", [-1])]
    if spec.datatype != ANY:
        guesses = [(spec.datatype, [-1] * rank) for rank in (2, 3, 1)]
    return [TensorSpec(spec.name, datatype, shape) for datatype, shape in guesses]
