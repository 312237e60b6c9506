"""A series on numbered steps. Only its values are kept, so a gap of any length costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo

import numpy as np
from numpy.typing import NDArray

from seqserve.errors import InvalidRequest
from seqserve.series import steps
from seqserve.series.dates import Time
from seqserve.series.steps import Indices, Step, Timeline

Values = NDArray[np.float64]


@dataclass(frozen=True)
class History:
    name: str
    title: str  # how a message begins, such as "Series 0"
    positions: Indices  # the steps that have a value, in order
    values: Values
    end: int  # the step with which a forecast begins
    timeline: Timeline | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        values: Values,
        times: Sequence[Time] | None = None,
        step: Step | None = None,
        zone: tzinfo | None = None,
    ) -> "History":
        """NaN is a gap. Raises InvalidRequest."""
        present = np.isfinite(values)
        if np.isinf(values).any():
            raise InvalidRequest(f"{title} has an infinite value; make it a gap.")
        if not present.any():
            raise InvalidRequest(f"{title} has no values.")
        if times is None:
            return cls(name, title, np.flatnonzero(present), values[present], len(values))
        if len(times) != len(values):
            raise InvalidRequest(f"{title} has {len(values)} values and {len(times)} timestamps; give one for each.")
        try:
            positions, timeline = steps.find(times, step, zone)
        except InvalidRequest as error:
            raise InvalidRequest(f"{title} {error}") from None
        end, warnings = int(positions.max()) + 1, []
        if absent := end - len(positions):
            first = int(np.flatnonzero(np.sort(positions) != np.arange(len(positions)))[0])
            warnings.append(
                f"{absent} of its {end} steps of {timeline.step} have no timestamp and count as gaps; the first is "
                f"{timeline.labels(first, first + 1)[0]}."
            )
        order = np.argsort(positions[present])
        return cls(name, title, positions[present][order], values[present][order], end, timeline, warnings)

    def __len__(self) -> int:
        """The steps from its first value on."""
        return self.end - int(self.positions[0])

    def last(self, count: int) -> Values:
        """Up to so many steps, with NaN in the gaps."""
        start = self.end - min(count, len(self))
        window, first = np.full(self.end - start, np.nan), int(self.positions.searchsorted(start))
        window[self.positions[first:] - start] = self.values[first:]
        return window

    def before(self, end: int) -> "History":
        """As it was when `end` was the next step, which must be after its first value."""
        count = int(self.positions.searchsorted(end))
        return replace(self, positions=self.positions[:count], values=self.values[:count], end=end)

    def previous(self, positions: Indices) -> Values:
        """The value at each step, or the last one before it."""
        return self.values[np.maximum(self.positions.searchsorted(positions, "right") - 1, 0)]

    def times(self, start: int, end: int) -> list[Time]:
        """Without timestamps, the steps are counted from 1."""
        return self.timeline.times(start, end) if self.timeline else list(range(start + 1, end + 1))

    def labels(self, start: int, end: int) -> list[str] | None:
        return self.timeline.labels(start, end) if self.timeline else None

    def shown(self, horizon: int) -> int:
        """How many of its steps to draw beside a forecast: enough to see the seasons."""
        season = self.timeline.season if self.timeline else 1
        return min(len(self), max(4 * horizon, min(3 * season, 1000), 48))
