"""The step between timestamps. Each calendar numbers them in its own unit, and the first that makes them even wins."""

import re
from calendar import monthrange
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.series.dates import Time

Indices = NDArray[np.int64]

_EPOCH, _TICK = datetime(1970, 1, 1), timedelta(microseconds=1)
_SECOND, _DAY = 10**6, 86_400 * 10**6
# Each word for a step, as a number of one calendar's units; the largest first.
_WORDS = {
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "week": ("day", 7),
    "day": ("day", 1),
    "business day": ("business day", 1),
    "hour": ("microsecond", 3600 * _SECOND),
    "minute": ("microsecond", 60 * _SECOND),
    "second": ("microsecond", _SECOND),
    "millisecond": ("microsecond", 1000),
    "microsecond": ("microsecond", 1),
    "": ("", 1),  # of whole numbers
}
_WEEKDAYS = (True,) * 5 + (False,) * 2
_MIN_USUAL_SHARE = 1 / 3  # of the distances that must be one step; under that, they are not gaps in a regular series
_MIN_PATTERN_DAYS = 21  # over which a day of the week must be absent to count as a day off
_MIN_PATTERN_FILL = 0.75
_EDGE_DAYS = 4  # a month's first or last business day is among so many, holidays included


class Step(NamedTuple):
    size: int
    unit: str  # a calendar's

    @classmethod
    def parse(cls, text: str) -> "Step":
        found = re.fullmatch(r"([1-9]\d{0,8})? ?([a-z ]*?)s?", text.strip().lower())
        if not found or found[2] not in _WORDS or not (found[1] or found[2]):
            raise InvalidRequest(f"The step {quote(text)} is unknown; write one such as '15 minutes' or '1 month'.")
        unit, size = _WORDS[found[2]]
        return cls(size * int(found[1] or 1), unit)

    def __str__(self) -> str:
        word, size = next(
            (word, size) for word, (unit, size) in _WORDS.items() if unit == self.unit and self.size % size == 0
        )
        return f"{self.size // size} {word}{'s' * bool(word and self.size > size)}".strip()


class _Calendar(NamedTuple):
    unit: str
    numbers: Indices  # of the timestamps, in its unit
    time_of: Callable[[int], Time]
    cycles: tuple[int, ...] = ()  # the lengths of its seasons, in its unit


@dataclass(frozen=True)
class Timeline:
    """The times of a series' steps, which are numbered from its first."""

    step: Step
    season: int  # the steps in a day, a week or a year, whichever is the shortest with several; or 1
    _first: int
    _time_of: Callable[[int], Time]

    def times(self, start: int, end: int) -> list[Time]:
        try:
            return [self._time_of(self._first + at * self.step.size) for at in range(start, end)]
        except (ValueError, OverflowError, TypeError):
            raise InvalidRequest("The forecast would end after the year 9999; lower the horizon.") from None

    def labels(self, start: int, end: int) -> list[str]:
        return [label(each, self.step.unit != "microsecond") for each in self.times(start, end)]


def label(when: Time, may_be_date: bool = True) -> str:
    if isinstance(when, int):
        return str(when)
    return when.date().isoformat() if may_be_date and when.timetz() == time() and not when.tzinfo else when.isoformat()


def find(times: Sequence[Time], stated: Step | None, zone: tzinfo | None) -> tuple[Indices, Timeline]:
    """Each timestamp's step number. Raises InvalidRequest, with a message that goes on from the series' name."""
    if len(times) < 2 and not stated:
        raise InvalidRequest("has one timestamp, and it takes two to find the step; state `step`.")
    faults = []
    for calendar in _calendars(times, stated, zone):
        order = np.argsort(calendar.numbers, kind="stable")
        distances = np.diff(calendar.numbers[order])
        if not distances.all():
            twice = label(times[order[int(distances.argmin())]])
            clock = " If the clock went back then, state `timezone`." * (calendar.unit == "microsecond" and not zone)
            raise InvalidRequest(
                f"has duplicate timestamps: {twice} occurs more than once. Keep one value for each, or tell the series "
                f"apart (--by).{clock}"
            )
        size, share = (stated.size, 1.0) if stated else _commonest(distances)
        step, first = Step(size, calendar.unit), int(calendar.numbers[order[0]])
        odd = distances % size if share >= _MIN_USUAL_SHARE else distances - size
        if not odd.any():
            season = next((round(cycle / size) for cycle in calendar.cycles if cycle >= 2 * size), 1)
            return (calendar.numbers - first) // size, Timeline(step, season, first, calendar.time_of)
        at = int(np.flatnonzero(odd)[0])
        faults.append(
            f"has uneven steps: the step is {step}, but {label(times[order[at + 1]])} is "
            f"{Step(int(distances[at]), calendar.unit)} after {label(times[order[at]])}. Resample it, or state its "
            f"`step`{' or `timezone`' * (calendar.unit == 'microsecond')}."
        )
    raise InvalidRequest(faults[0] if faults else f"has timestamps that do not fall on steps of {stated}.")


def _commonest(distances: Indices) -> tuple[int, float]:
    """The smallest of the commonest, and its share."""
    sizes, counts = np.unique(distances, return_counts=True)
    return int(sizes[counts.argmax()]), int(counts.max()) / len(distances)


def _calendars(times: Sequence[Time], stated: Step | None, zone: tzinfo | None) -> Iterator[_Calendar]:
    if isinstance(times[0], int):
        calendars = [_Calendar("", np.array(times, np.int64), int)]
    else:
        try:
            calendars = list(_dated(cast(Sequence[datetime], times), stated, zone))
        except OverflowError:
            raise InvalidRequest("has a timestamp at the very end of the calendar; correct it.") from None
    return (each for each in calendars if not stated or stated.unit == each.unit)


def _dated(times: Sequence[datetime], stated: Step | None, zone: tzinfo | None) -> Iterator[_Calendar]:
    if (is_aware := any(each.tzinfo for each in times)) and not all(each.tzinfo for each in times):
        raise InvalidRequest("has timestamps with an offset from UTC and others without; write all alike.")
    if is_aware and zone:
        times = [each.astimezone(zone) for each in times]
    naive = [each.replace(tzinfo=None) for each in times] if is_aware else times
    wall = np.array([(each - _EPOCH) // _TICK for each in naive], np.int64)
    last, cycles = times[int(wall.argmax())], (_DAY, 7 * _DAY)
    if np.ptp(wall % _DAY) == 0 and not (stated and stated.unit == "microsecond"):
        yield from _by_date((wall // _DAY).astype("datetime64[D]"), last.timetz(), stated)
        return
    if own := zone or last.tzinfo:  # a step of hours is the same length on the day that the clock changes
        aware = times if is_aware else _placed(times, own)
        utc = wall - np.array([(each.utcoffset() or timedelta()) // _TICK for each in aware], np.int64)
        yield _Calendar(
            "microsecond", utc, lambda at: (_EPOCH.replace(tzinfo=UTC) + at * _TICK).astimezone(own), cycles
        )
    if not own or len(np.unique(wall)) == len(wall):
        yield _Calendar("microsecond", wall, lambda at: (_EPOCH + at * _TICK).replace(tzinfo=own), cycles)


def _placed(times: Sequence[datetime], zone: tzinfo) -> list[datetime]:
    """Of two equal times, the one that is further on in the series is from after the clock went back."""
    direction = -1 if times[0] > times[-1] else 1
    placed, seen = [], set()
    for each in times[::direction]:
        placed.append(each.replace(tzinfo=zone, fold=int(each in seen)))
        seen.add(each)
    return placed[::direction]


def _by_date(days: NDArray[np.datetime64], clock: time, stated: Step | None) -> Iterator[_Calendar]:
    def on(day: object) -> datetime:
        return datetime.combine(cast(date, cast(np.datetime64, day).item()), clock)

    months = days.astype("datetime64[M]")
    if day_of := _day_of_month(days, months):
        yield _Calendar("month", months.astype(np.int64), lambda at: on(day_of(np.datetime64(at, "M"))), (12,))
        if not stated:
            return
    if week := _working_week(days, stated):
        first = days.min()
        numbers = np.busday_count(first, days, week).astype(np.int64)
        yield _Calendar(
            "business day", numbers, lambda at: on(np.busday_offset(first, at, "raise", week)), (sum(week),)
        )
    yield _Calendar("day", days.astype(np.int64), lambda at: on(np.datetime64(at, "D")), (7, 364))


def _day_of_month(
    days: NDArray[np.datetime64], months: NDArray[np.datetime64]
) -> Callable[[np.datetime64], object] | None:
    """How to find a month's timestamp, if all have the same place in their months."""
    from_start = (days - months).astype(np.int64)
    to_end = ((months + 1) - days).astype(np.int64) - 1
    day = 31 if not to_end.any() else int(from_start.max()) + 1

    def fixed(month: np.datetime64) -> object:
        first = cast(date, month.item())
        return np.datetime64(first.replace(day=min(day, monthrange(first.year, first.month)[1])))

    if ((from_start == day - 1) | (to_end == 0)).all() and (from_start < day).all():
        return fixed
    is_monthly = len(np.unique(months)) == len(days) > 2 and np.ptp(np.diff(np.sort(days)).astype(np.int64)) > 0
    if is_monthly and np.is_busday(days).all():
        if from_start.max() < _EDGE_DAYS:
            return lambda month: np.busday_offset(month.astype("datetime64[D]"), 0, "forward")
        if to_end.max() < _EDGE_DAYS:
            return lambda month: np.busday_offset((month + 1).astype("datetime64[D]") - 1, 0, "backward")
    return None


def _working_week(days: NDArray[np.datetime64], stated: Step | None) -> tuple[bool, ...] | None:
    """The days of the week that have values, from Monday, if the series skips the others."""
    first, last = days.min(), days.max()
    span = int((last - first).astype(np.int64)) + 1
    seen = tuple(np.isin(range(7), (days.astype(np.int64) + 3) % 7).tolist())  # 1970 began on a Thursday
    has_pattern = span >= _MIN_PATTERN_DAYS and 1 < sum(seen) < 7
    if has_pattern and len(days) >= _MIN_PATTERN_FILL * np.busday_count(first, last + 1, seen):
        return seen
    if any(seen[5:]):
        return None
    if stated:
        return _WEEKDAYS
    distances = np.diff(np.sort(np.busday_count(first, days))).astype(np.int64)
    skips_weekend = np.busday_count(first, last + 1) < span
    return _WEEKDAYS if skips_weekend and _commonest(distances)[0] == 1 else None
