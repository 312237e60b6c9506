"""Several requests as one batch, and the batch's outputs as theirs."""

from collections.abc import Collection, Sequence

import numpy as np

from seqserve.contracts.messages import TensorSpec
from seqserve.contracts.tensors import Arrays
from seqserve.store.config import Padding


def ranks(inputs: Arrays, specs: Sequence[TensorSpec]) -> list[int]:
    """The rank of each of the signature's inputs, or -1 where it is left out."""
    return [inputs[spec.name].ndim if spec.name in inputs else -1 for spec in specs]


def with_rows(inputs: Arrays, specs: Sequence[TensorSpec]) -> tuple[list[str], int]:
    """The inputs whose first axis is variable, and its size: 0 unless they agree on one."""
    names = [
        spec.name
        for spec in specs
        if spec.name in inputs and inputs[spec.name].ndim and (spec.shape is None or spec.shape[0] == -1)
    ]
    sizes = {len(inputs[name]) for name in names}
    return names, sizes.pop() if len(sizes) == 1 else 0


def join(requests: Sequence[Arrays], names: Collection[str], padding: Padding | None) -> Arrays:
    """Concatenate the inputs in `names`. The others are the same in every request."""
    batch = dict(requests[0])
    for name in names:
        arrays = [request[name] for request in requests]
        if padding and name in padding.inputs:
            longest = max(array.shape[padding.axis] for array in arrays)
            arrays = [pad(array, padding.axis, longest, padding.inputs[name]) for array in arrays]
        batch[name] = np.concatenate(arrays)
    return batch


def split(outputs: Arrays, counts: Sequence[int], axes: dict[str, int]) -> list[Arrays]:
    """Raises ValueError where an output does not have the rows on its axis."""
    parts: list[Arrays] = [{} for _ in counts]
    for name, array in outputs.items():
        if name not in axes or array.shape[axes[name] : axes[name] + 1] != (sum(counts),):
            raise ValueError(f"{name} does not have a row for each of the batch's")
        before, start = (slice(None),) * axes[name], 0
        for part, count in zip(parts, counts, strict=True):
            part[name] = array[(*before, slice(start, start + count))]
            start += count
    return parts


def pad(array: np.ndarray, axis: int, length: int, value: float | str) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    return np.concatenate([array, np.full(shape, value, array.dtype)], axis) if shape[axis] else array


def cut(outputs: Arrays, inputs: Arrays, padding: Padding) -> Arrays:
    """Outputs without the positions that padding `inputs` added."""
    length = inputs[next(iter(padding.inputs))].shape[padding.axis]
    kept = (*(slice(None),) * padding.axis, slice(length))
    return {name: array[kept] if name in padding.outputs else array for name, array in outputs.items()}
