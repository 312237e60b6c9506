"""A reply's tensors as JSON, written a piece at a time: as Python lists they take eight times their size."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from seqserve.contracts import tensors
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.messages import Tensor
from seqserve.errors import TooLarge

_PIECE = 1 << 14  # values


def encode(outputs: Mapping[str, Tensor], max_values: int, flat: bool = False) -> dict[str, msgspec.Raw]:
    """A reply may hold twice the values that a request may."""
    if sum([math.prod(tensor.shape) for tensor in outputs.values()]) > 2 * max_values:
        raise TooLarge(
            f"The reply would hold over {2 * max_values} values (twice --max-values); "
            "ask for it as binary data, or over gRPC."
        )
    encoded = {}
    for name, tensor in outputs.items():
        array = tensors.to_array(tensor)
        _write(array.ravel() if flat else array, text := bytearray())
        encoded[name] = msgspec.Raw(text)
    return encoded


def _write(array: np.ndarray, text: bytearray) -> None:
    if array.size <= _PIECE:
        plain = msgspec.json.encode(array.tolist())  # which writes a number that is not finite as null
        text += msgspec.json.encode(tensors.to_lists(array)) if b"null" in plain else plain
        return
    rows = _PIECE * len(array) // array.size  # that fit a piece
    text += b"["
    for start in range(0, len(array), rows or 1):
        checkpoint()
        if rows:
            _write(array[start : start + rows], piece := bytearray())
            text += piece[1:-1]
        else:
            _write(array[start], text)
        text += b","
    text[-1:] = b"]"
