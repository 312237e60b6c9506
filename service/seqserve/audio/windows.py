"""A recording as windows that fit the encoder. They meet in pauses, so no word is in two and all decode at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqserve.audio.features import Samples

_SILENCE_POWER = 1e-7  # a power, 70 dB below full scale
_PAUSE_STEPS = 15  # the length of the quiet that a cut looks for
_LEAD_STEPS = 10  # the silence kept before the first sound of a window that opens with much of it
_STEPS_PER_SECOND = 50
_CHUNKS_PER_SLICE = 500


@dataclass(frozen=True)
class Window:
    """Time is counted in steps, each of which is one position of the encoder and one timestamp."""

    start: int  # in the recording
    samples: Samples
    step: int  # in samples

    @property
    def steps(self) -> int:
        return -(-len(self.samples) // self.step)

    def after(self, steps: int) -> "Window":
        return Window(self.start + steps, self.samples[steps * self.step :], self.step)

    def halves(self) -> tuple["Window", "Window"]:
        middle = self.pause(self.steps // 3, 2 * self.steps // 3)
        return Window(self.start, self.samples[: middle * self.step], self.step), self.after(middle)

    def powers(self) -> NDArray[np.float32]:
        """The signal's power in each whole step, without any DC offset."""
        whole = self.samples[: len(self.samples) // self.step * self.step]
        return np.asarray(whole.reshape(-1, self.step).var(1))

    def sounding(self, latest_start: int) -> "Window | None":
        """The window without leading silence past `latest_start`, the model's last first timestamp; None if silent."""
        loud = np.flatnonzero(self.powers() > _SILENCE_POWER)
        if not len(loud):
            return None
        return self.after(int(loud[0]) - _LEAD_STEPS) if loud[0] > max(latest_start, _LEAD_STEPS) else self

    def is_steady(self) -> bool:
        """Whether its loudness hardly changes, as that of a hum or of a quiet room."""
        low, high = np.percentile(self.powers(), [10, 98])
        return bool(high < 10 * max(low, _SILENCE_POWER))

    def goes_on_after(self, steps: int) -> bool:
        """Whether a second or more of the rest is about as loud as what came before."""
        before, rest = np.split(self.powers(), [steps])
        return int((rest > np.percentile(before, 75) / 10).sum()) >= _STEPS_PER_SECOND

    def pause(self, first: int, last: int) -> int:
        """The middle of the quietest stretch between two steps; of equal ones, the latest."""
        levels = np.sqrt(np.maximum(self.powers()[first:last], _SILENCE_POWER))
        weights = np.hanning(min(_PAUSE_STEPS, len(levels)) + 2)[1:-1]
        loudness = np.convolve(levels, weights, "valid")
        return first + len(loudness) - 1 - int(loudness[::-1].argmin()) + len(weights) // 2


def cut(pieces: Iterable[Samples], steps: int, step: int) -> Iterator[Window | None]:
    """Windows of at most `steps`. None comes now and then, so that the work between two items is bounded."""
    held, count, start = list[Samples](), 0, 0
    for number, piece in enumerate(pieces, 1):
        if len(piece):
            held.append(piece)
            count += len(piece)
        while count > steps * step:
            samples = np.concatenate(held)
            end = Window(start, samples[: steps * step], step).pause(2 * steps // 3, steps)
            samples, held = samples[: end * step].copy(), [samples[end * step :].copy()]  # a view would keep it all
            yield Window(start, samples, step)
            count, start = count - end * step, start + end
        if number % _CHUNKS_PER_SLICE == 0:
            yield None
    if count:
        yield Window(start, np.concatenate(held), step)
