"""Sources as the inputs of an `encode` graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.messages import Features, Source


def encoder_inputs(sources: Sequence[Source], length: int = 0) -> dict[str, NDArray[Any]]:
    """`tokens` or `features`, and `lengths`. Zeros pad each source to `length` positions, or to the longest."""
    lengths = np.array([len(source) for source in sources], np.int64)
    length = length or int(lengths.max())
    if isinstance(first := sources[0], Features):
        name, padded = "features", np.zeros((len(sources), first.mels, Features.STRIDE * length), np.float32)
    else:
        name, padded = "tokens", np.zeros((len(sources), length), np.int64)
    for row, source in zip(padded, sources, strict=True):
        if isinstance(source, Features):
            row[:, : Features.STRIDE * len(source)] = np.frombuffer(source.data, np.float32).reshape(source.mels, -1)
        else:
            row[: len(source)] = source
    return {name: padded, "lengths": lengths}
