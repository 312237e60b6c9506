"""Reading each distinct cell of a column once. A table's series mostly share their dates, and often their values."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Place = Callable[[int], str]  # names where a cell is, for an error


def parse_distinct(cells: Sequence[str], place: Place, parse: Callable[[list[str], Place], Sequence[T]]) -> list[T]:
    distinct = list(dict.fromkeys(cells))
    parsed = dict(zip(distinct, parse(distinct, lambda at: place(cells.index(distinct[at]))), strict=True))
    return list(map(parsed.__getitem__, cells))
