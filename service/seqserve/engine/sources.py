"""Sources as the inputs of an `encode` graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.messages import NamedTensors, Source, Tensor
from seqserve.store.manifest import Manifest


def encoder_inputs(sources: Sequence[Source], length: int = 0) -> dict[str, NDArray[Any]]:
    """`tokens` or the named tensors, then `lengths`. Zeros pad each source to `length` positions, or to the longest."""
    lengths = np.array([len(source) for source in sources], np.int64)
    length = length or int(lengths.max())
    inputs: dict[str, NDArray[Any]] = {}
    for row, source in enumerate(sources):
        for name, array in _arrays(source).items():
            if name not in inputs:
                stride = array.shape[-1] // len(source)
                inputs[name] = np.zeros((len(sources), *array.shape[:-1], stride * length), array.dtype)
            inputs[name][row, ..., : array.shape[-1]] = array
    return {**inputs, "lengths": lengths}


def synthetic(numbers: list[int], manifest: Manifest) -> Source:
    """A source with a position for each number: that token id, or a cosine over the channels of each tensor.

    Stored probes hold only the numbers, so the values must never change.
    """
    tensors = {}
    for spec in manifest.source_tensors:
        rates = np.repeat(numbers, spec.stride) + np.arange(len(numbers) * spec.stride) / 8
        values = np.cos(np.outer(np.arange(math.prod(spec.channels)), rates) / 8, dtype=np.float32)
        tensors[spec.name] = Tensor("FP32", spec.shape(len(numbers)), values.tobytes())
    return NamedTensors(len(numbers), tensors) if tensors else numbers


def fits(source: Source, manifest: Manifest) -> bool:
    """Whether the source is of the model's kind, with its tensors in the model's order and shapes."""
    if isinstance(source, list):
        return not manifest.source_tensors
    wanted = [(spec.name, spec.shape(len(source))) for spec in manifest.source_tensors]
    return bool(wanted) and [(name, tensor.shape) for name, tensor in source.tensors.items()] == wanted


def _arrays(source: Source) -> dict[str, NDArray[Any]]:
    if isinstance(source, list):
        return {"tokens": np.array(source, np.int64)}
    return {name: np.frombuffer(each.data, np.float32).reshape(each.shape) for name, each in source.tensors.items()}
