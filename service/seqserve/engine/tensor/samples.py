"""Inputs to probe a tensor model with, made from its signature."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product

import numpy as np

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import ANY, DTYPES, FLOATS, Arrays

# The size of a variable first axis, and of any other variable axis. Later pairs are for models that refuse earlier
# ones: those whose axes must be equal, long enough for a convolution, or 1.
SIZES = [(5, 7), (3, 12), (6, 6), (8, 8), (2, 32), (3, 64), (1, 7), (1, 12), (1, 1)]
SIZES_FOR_GUESSES = [(5, 7), (3, 40)]  # most guesses fail, so each gets few tries
# Token ids and lengths; masks and segment ids; and for models that accept little else, constants.
VARIED_INTEGERS = [(1, 5), (0, 1)]
CONSTANT_INTEGERS = [(1, 1), (0, 0)]

_MAX_GUESSES = 32


def signatures(specs: Sequence[TensorSpec], shapes: list[list[int]]) -> Iterator[list[TensorSpec]]:
    """Signatures with every datatype and rank filled in: without the optional inputs, then with them."""
    required = [spec for spec in specs if not spec.optional]
    for present in [required, specs] if len(required) < len(specs) else [required]:
        guesses = [_guesses(spec, shapes) for spec in present]
        # Inputs are often of one kind, so those guesses come first.
        choices = sorted(islice(product(*(range(len(each)) for each in guesses)), 4096), key=lambda at: len(set(at)))
        for choice in choices[:_MAX_GUESSES]:
            yield [each[at] for each, at in zip(guesses, choice, strict=True)]


def generate(specs: Sequence[TensorSpec], sizes: tuple[int, int], integers: tuple[int, int], seed: int) -> Arrays:
    """Rows differ in their least and greatest values, so that a reduction across rows shows."""
    random = np.random.default_rng(seed)
    sample = {}
    values: np.ndarray
    for spec in specs:
        shape = [sizes[axis > 0] if size == -1 else size for axis, size in enumerate(spec.shape or [])]
        rows, rest = (shape[0], math.prod(shape[1:])) if shape else (1, 1)
        if "mask" in spec.name.lower() and spec.datatype not in ("BYTES", "BOOL") and rest > 1 and integers[0]:
            # Fused attention takes a mask to be ones and then zeros.
            values = np.arange(rest) < rest - np.arange(rows)[:, None] % rest
        elif spec.datatype in FLOATS:
            values = random.normal(size=(rows, rest)) * random.uniform(0.5, 2, size=(rows, 1))
            if seed in (1, 2) or not shape:  # a logarithm or a root of negative values would compare only NaN
                values = np.abs(values)
        else:
            low, high = (0, 1) if spec.datatype == "BOOL" or "type_id" in spec.name else integers
            turn = (random.permutation(rows) if shape else np.array([seed // 2]))[:, None]
            if rest == 1 or low == high:
                values = np.broadcast_to(low + turn % (high - low + 1), (rows, rest))
            else:
                values = low + turn % (high - low) + random.permuted(np.tile(np.arange(rest) % 2, (rows, 1)), axis=1)
        values = values.astype(str) if spec.datatype == "BYTES" else values
        sample[spec.name] = values.astype(DTYPES[spec.datatype]).reshape(shape)
    return sample


def resized(inputs: Arrays, axes: dict[str, list[int]], change: Callable[[int], int]) -> Arrays:
    """With another size on these axes of each input. Values repeat."""
    changed = dict(inputs)
    for name, chosen in axes.items():
        for axis in chosen:
            size = inputs[name].shape[axis]
            changed[name] = changed[name].take(np.arange(change(size)) % max(size, 1), axis) if size else changed[name]
    return changed


def magnified(inputs: Arrays, factor: float) -> Arrays:
    return {
        name: array * array.dtype.type(factor) if array.ndim and array.dtype in (np.float32, np.float64) else array
        for name, array in inputs.items()
    }


def _guesses(spec: TensorSpec, shapes: list[list[int]]) -> list[TensorSpec]:
    if spec.shape is not None:
        return [spec]
    if spec.datatype != ANY:
        return [TensorSpec(spec.name, spec.datatype, [-1] * rank) for rank in (2, 3, 1)]
    numbers = [TensorSpec(spec.name, "FP32", shape) for shape in shapes or [[-1, -1, -1]]]
    numbers.insert(len(shapes), TensorSpec(spec.name, "FP32", [-1, -1]))  # the module may add an axis of features
    return [*numbers, TensorSpec(spec.name, "INT64", [-1, -1]), TensorSpec(spec.name, "INT64", [-1])]
