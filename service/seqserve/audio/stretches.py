"""The stretches of a recording that hold speech, each with a margin and with its short pauses."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from seqserve.audio import levels
from seqserve.audio.detector import Detector
from seqserve.audio.features import Samples
from seqserve.audio.windows import Window, joined

_BLOCK_STEPS = 24  # a whole number of the detector's frames
_MARGIN_STEPS = 15  # the detector is late for a soft beginning, and early for a soft end
_LONG_PAUSE_STEPS = 60
_MAX_HELD_STEPS = 200
_POSSIBLE, _LIKELY, _CERTAIN = 0.3, 0.5, 0.95  # probabilities of speech
_ENOUGH_LIKELY_STEPS, _ENOUGH_CERTAIN_STEPS = 75, 15  # notes of music reach either for a moment
_CHUNKS_PER_SLICE, _BLOCKS_PER_SLICE = 500, 40


@dataclass
class _Stretch:
    first: int  # the first step that is yet to be given out
    last: int = 0  # the latest that may be speech
    likely: int = 0  # how many are, and likewise
    certain: int = 0

    @property
    def is_sure(self) -> bool:
        return self.certain >= _ENOUGH_CERTAIN_STEPS or self.likely >= _ENOUGH_LIKELY_STEPS

    def has_ended(self, now: int) -> bool:
        """A doubtful one ends sooner, so that music does not become the opening of the speech after it."""
        return now - self.last > (_LONG_PAUSE_STEPS if self.is_sure else 2 * _MARGIN_STEPS)


def find(chunks: Iterable[Samples], detect: Detector, step: int) -> Iterator[Window | None]:
    """A long stretch comes in pieces. None comes now and then, so that the work between two items is bounded."""
    held, stretch, now = deque[Window](), None, 0

    def taken(stretch: _Stretch, end: int) -> Iterator[Window]:
        if stretch.likely and end > stretch.first:
            origin = int(held[0].times[0])
            part = joined(list(held)).part(stretch.first - origin, end - origin)
            yield replace(part, is_doubtful=not stretch.is_sure)
        stretch.first = end

    for number, block in enumerate(levels.leveled(levels.in_blocks(chunks, _BLOCK_STEPS * step)), 1):
        if number % _CHUNKS_PER_SLICE == 0 or (len(block) and now // _BLOCK_STEPS % _BLOCKS_PER_SLICE == 1):
            yield None
        if not len(block):
            continue
        probabilities = detect(block)
        held.append(Window(block, step, np.arange(now, now + len(probabilities)), probabilities))
        for probability in probabilities.tolist():
            is_in_pause = stretch and now - stretch.last > _MARGIN_STEPS  # only likely speech ends one
            if probability >= (_LIKELY if is_in_pause else _POSSIBLE):
                stretch = stretch or _Stretch(now - _MARGIN_STEPS if now > 2 * _MARGIN_STEPS else 0)
                stretch.last = now
                stretch.likely += probability >= _LIKELY
                stretch.certain += probability >= _CERTAIN
                if now - stretch.first >= _MAX_HELD_STEPS:
                    yield from taken(stretch, now)
            elif stretch and stretch.has_ended(now):
                yield from taken(stretch, stretch.last + 1 + _MARGIN_STEPS)
                stretch = None
            now += 1
        while held[0].times[-1] < (stretch.first if stretch else now - 2 * _MARGIN_STEPS - 1):
            held.popleft()
    if stretch:
        yield from taken(stretch, now)
