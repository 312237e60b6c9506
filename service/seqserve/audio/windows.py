"""A recording's speech as windows that fit the encoder. They meet in pauses, so all can be decoded at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqserve.audio.detector import Probabilities
from seqserve.audio.features import Samples

STEPS_PER_SECOND = 50

_LIKELY_SPEECH = 0.7
_PAUSE_STEPS = 15  # the length of the quiet that a cut looks for
_PAUSE_LEVEL = 0.2  # of the usual loudness


@dataclass(frozen=True)
class Window:
    """Stretches of a recording, joined without the long pauses between them.

    Time is counted in steps, each of which is one position of the encoder and one timestamp.
    """

    samples: Samples
    step: int  # in samples
    times: NDArray[np.int64]  # [steps]: the place of each in the recording
    speech: Probabilities  # [steps]
    is_doubtful: bool = False  # the detector was not sure of any of it

    @property
    def steps(self) -> int:
        return len(self.times)

    @property
    def joins(self) -> list[int]:
        """The steps before which a pause was left out."""
        return [int(each) + 1 for each in np.flatnonzero(np.diff(self.times) > 1)]

    def part(self, first: int, last: int | None = None) -> "Window":
        samples = self.samples[first * self.step : None if last is None else last * self.step]
        return replace(self, samples=samples, times=self.times[first:last], speech=self.speech[first:last])

    def spoken(self, first: int = 0, last: int | None = None) -> int:
        """How many of these steps are speech."""
        return int((self.speech[first:last] > _LIKELY_SPEECH).sum())

    def stretches(self, first: int, last: int) -> list[tuple[int, int]]:
        """These steps, parted at the joins."""
        return list(pairwise([first, *(join for join in self.joins if first < join < last), last]))

    def trimmed(self, first: int, last: int, slack: tuple[int, int]) -> tuple[int, int]:
        """These steps without an edge that only just crosses a join, which would move it by the whole pause.

        `slack` is how many steps of speech the start and the end may cross it by.
        """
        spans, wholes = self.stretches(first, last), self.stretches(0, self.steps)

        def is_overshoot(span: tuple[int, int], most: int) -> bool:
            whole = next((each for each in wholes if each[1] >= span[1]), span)
            return self.spoken(*span) < min(most, self.spoken(*whole) / 2)

        kept = spans[is_overshoot(spans[0], slack[0]) : len(spans) - is_overshoot(spans[-1], slack[1])]
        return (kept[0][0], kept[-1][1]) if kept else self.main_stretch(first, last)

    def main_stretch(self, first: int, last: int) -> tuple[int, int]:
        """The part of these steps between two joins that has the most speech."""
        return max(self.stretches(first, last), key=lambda span: (self.spoken(*span), span[1] - span[0]))

    def place(self, first: int, last: int) -> tuple[int, int]:
        """Where these steps start and end in the recording, in samples."""
        end = int(self.times[-1]) * self.step + (len(self.samples) - 1) % self.step + 1
        start = int(self.times[first]) * self.step if first < self.steps else end
        return start, min(int(self.times[min(last, self.steps) - 1] + 1) * self.step, end) if last > first else start

    def pause(self, first: int, last: int) -> int:
        """The middle of the quietest moment between two steps, or a join. Of equal ones, the latest."""
        return last - 1 - int(self._loudness(first, last)[::-1].argmin())

    def pause_before(self, at: int) -> int:
        """This step, or a real pause just before it: the model's timestamps tend to clip the word after one."""
        loudness, first = self._loudness(0, len(self.samples) // self.step), max(at - _PAUSE_STEPS, 1)
        quiet = np.flatnonzero(loudness[first : at + 1] < _PAUSE_LEVEL * np.median(loudness))
        return first + int(quiet[-1]) if len(quiet) else at

    def _loudness(self, first: int, last: int) -> NDArray[np.float64]:
        """Around each of these steps. What lies beyond them counts as loud, so that a cut has quiet on both sides."""
        levels = self.samples[first * self.step : last * self.step].reshape(-1, self.step).std(1).astype(np.float64)
        weights = np.hanning(_PAUSE_STEPS + 2)[1:-1]
        loudness = np.convolve(np.pad(levels, _PAUSE_STEPS // 2, "maximum"), weights, "valid")
        loudness[[join - first for join in self.joins if first <= join < last]] = -1
        return loudness


def joined(parts: list[Window]) -> Window:
    """A copy, which keeps no larger array alive."""
    samples, times, speech = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("samples", "times", "speech")
    )
    return replace(parts[0], samples=samples, times=times, speech=speech)


def cut(stretches: Iterable[Window | None], steps: int) -> Iterator[Window | None]:
    """Windows of at most `steps`. Doubtful stretches get their own, to be judged apart. Each None is passed on."""
    held = list[Window]()
    for stretch in stretches:
        if not stretch:
            yield None
            continue
        if held and held[0].is_doubtful != stretch.is_doubtful:
            yield joined(held)
            held = []
        held.append(stretch)
        while sum(each.steps for each in held) > steps:
            whole = joined(held)
            end = whole.pause(2 * steps // 3, steps)
            window, held = joined([whole.part(0, end)]), [joined([whole.part(end)])]
            del whole
            yield window
    if held:
        yield joined(held)
