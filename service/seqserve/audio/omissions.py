"""Where a recording has loud sound that was not transcribed, such as singing, which the detector takes for music."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqserve.audio.features import Samples
from seqserve.audio.levels import in_blocks
from seqserve.audio.windows import STEPS_PER_SECOND, Window

_BLOCK_STEPS, _FRAMES_PER_BLOCK, _BLOCKS_AT_ONCE = 24, 15, 10
_VOICE_BINS = slice(3, 128)  # about 100 to 4,000 Hz
_FLOOR = 1e-5  # of a block's strongest bin; what is weaker is mostly leakage from that one
_STEADY_DB = 2.0  # the spectrum of a fan or a hiss differs by about 1.3 from block to block, and that of a tune by more
_LOUD = 10 ** (-15 / 10)  # of the power of the speech
_MAX_GAP_BLOCKS = 4  # a breath, or a held note
_MIN_BLOCKS = 5  # a cough or a door is shorter


class Omissions:
    """Measures all of a recording, is told what was transcribed, and then knows what else stood out."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._powers: list[float] = []  # of each block, and 0 where it is steady noise
        self._transcribed: set[int] = set()  # blocks
        self._latest: Samples | None = None  # the last block's spectrum, in decibels

    def measure(self, chunks: Iterable[Samples]) -> Iterator[Samples]:
        """Passes the samples on."""
        size = _BLOCK_STEPS * self._step
        for samples in in_blocks(chunks, _BLOCKS_AT_ONCE * size):
            if count := len(samples) // size:
                self._add(samples[: count * size].reshape(count, _FRAMES_PER_BLOCK, -1))
            yield samples

    def _add(self, frames: Samples) -> None:
        """They are [blocks, frames, samples]."""
        bins = np.fft.rfft(frames * np.hanning(frames.shape[2]).astype(np.float32))[..., _VOICE_BINS]
        power = (bins.real**2 + bins.imag**2).mean(1)
        levels = 10 * np.log10(np.maximum(power, _FLOOR * power.max(1, keepdims=True) + 1e-20))
        changes = np.abs(np.diff(levels, axis=0, prepend=levels[:1] if self._latest is None else self._latest))
        self._powers += (power.sum(1) * (changes.mean(1) > _STEADY_DB)).tolist()
        self._latest = levels[-1:]

    def exclude(self, window: Window) -> None:
        self._transcribed.update(np.unique(window.times // _BLOCK_STEPS).tolist())

    def spans(self) -> list[tuple[float, float]]:
        """In seconds. Without any speech to compare it with, all changing sound counts as loud."""
        powers = np.array(self._powers)
        is_transcribed = np.isin(np.arange(len(powers)), list(self._transcribed))
        loud = _LOUD * powers[is_transcribed].mean() if is_transcribed.any() else 0
        blocks = np.flatnonzero((powers > loud) & ~is_transcribed)
        is_apart = (np.diff(blocks) > _MAX_GAP_BLOCKS + 1) | (np.diff(is_transcribed.cumsum()[blocks]) > 0)
        runs = (run for run in np.split(blocks, np.flatnonzero(is_apart) + 1) if len(run) >= _MIN_BLOCKS)
        seconds = _BLOCK_STEPS / STEPS_PER_SECOND
        return [(int(run[0] - 1) * seconds, int(run[-1] + 1) * seconds) for run in runs]
