"""Bring quiet sound up to a level at which the detector and the model hear it. Ordinary sound passes unchanged."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from seqserve.audio.features import Samples
from seqserve.audio.mixing import NO_SAMPLES

# Peaks, and what they become. From the second to the third nothing changes; a float file may go far beyond full scale.
_PEAKS, _WANTED_PEAKS = (0.01, 0.1, 2.0), (0.3, 0.1, 2.0)
_MIN_PEAK = 3e-5  # the last bit of 16
_ONSET = 1.5  # the gain rises only for a block whose peak is this many times a recent one
_REACH_BLOCKS = 2  # the gain follows the loudest of this many blocks on each side, so it holds within a phrase


def in_blocks(chunks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """Blocks of `size`, and a shorter last one. Empty chunks are passed on, as the caller may pause at them."""
    held = NO_SAMPLES
    for chunk in chunks:
        held = np.concatenate([held, chunk]) if len(chunk) else held
        if len(held) < size:
            yield NO_SAMPLES
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    yield held


def leveled(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The same blocks, with a gain that glides from each block's edge to the next."""
    waiting, peaks = deque[Samples](), deque[float](maxlen=2 * _REACH_BLOCKS)
    gain = None
    for block in chain(blocks, [None] * _REACH_BLOCKS):
        if block is not None and not len(block):
            yield block
            continue
        peaks.append(0.0 if block is None else float(np.ptp(block)) / 2)
        waiting += [] if block is None else [block]
        if waiting and (block is None or len(waiting) > _REACH_BLOCKS):
            peak = max(*peaks, _MIN_PEAK)
            later = round(float(np.interp(peak, _PEAKS, _WANTED_PEAKS)) / peak, 9)
            if gain and peaks[-1] <= _ONSET * min(peaks):  # a pause's hiss, made to swell, would be heard as a word
                later = min(later, gain)
            yield _amplified(waiting.popleft(), gain or later, later)
            gain = later


def _amplified(block: Samples, first: float, last: float) -> Samples:
    """A constant offset is no sound, and is not amplified."""
    if first == last == 1 or not np.ptp(block):
        return block
    gains = first * np.float32(last / first) ** np.linspace(0, 1, len(block), dtype=np.float32)
    return np.asarray(block + (gains - 1) * (block - block.mean()), np.float32)
