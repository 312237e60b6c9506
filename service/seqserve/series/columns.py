"""Which of a table's columns hold the times, the values and the names of its series."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.rows import Row, Table
from seqserve.rows.table import folded
from seqserve.series import dates, numbers

_SAMPLED_ROWS = 50
_LISTED_COLUMNS = 20
_TIME_NAME = re.compile(
    r"(.*[ _])?(date|time|timestamp|datetime)([ _].*)?|ds|t|year|quarter|month|week|day|period|step"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)


class Columns(NamedTuple):
    values: list[str]
    time: list[str]  # their cells are read as one, as a date and a time of day are
    by: list[str]


def text_of(cell: Any) -> str:
    """Parquet and JSONL have types, and CSV has none."""
    if isinstance(cell, str):
        return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip()
    return "" if cell is None else cell.isoformat() if hasattr(cell, "isoformat") else str(cell)


def choose(table: Table, values: str | None, time: str | None, by: str | None) -> Columns:
    """Each argument names columns, with commas, or is None to have them found. Raises InvalidRequest."""
    sample = list(islice(table.rows(), _SAMPLED_ROWS))
    if not sample:
        raise InvalidRequest("The file has no rows of values.")
    own, groups = _named(table, values), _named(table, by)
    others = [name for name in table.columns if name not in own + groups]
    times = _time_columns(others, sample) if time is None else [] if folded(time) == "none" else _named(table, time)
    if not own:
        others = [name for name in others if name not in times]
        own = others if len(others) == 1 else [name for name in others if _mostly(numbers.is_number, name, sample)]
        if len(own) != 1:
            raise InvalidRequest(f"Name the column to forecast with --column; the columns are {_listed(table)}.")
    return Columns(own, times, groups)


def _named(table: Table, stated: str | None) -> list[str]:
    """By name in any letter case, or by number from 1."""
    if not stated:
        return []
    is_one = folded(stated) in map(folded, table.columns)
    return [_find(table, name.strip()) for name in ([stated] if is_one else stated.split(","))]


def _find(table: Table, name: str) -> str:
    if folded(name) in map(folded, table.columns):
        return table.find(name)
    if name.isdecimal() and len(name) < 6 and 0 < int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    raise InvalidRequest(f"There is no column {quote(name)}; the columns are {_listed(table)}.")


def _time_columns(names: list[str], sample: Sequence[Row]) -> list[str]:
    """A column of dates, with any of clock times. Without one, those that are named for a time, such as year."""
    if dated := [name for name in names if _mostly(dates.is_date, name, sample)]:
        if len(dated) > 1:
            raise InvalidRequest(f"Both {quote(dated[0])} and {quote(dated[1])} hold dates; choose one with --time.")
        return dated + [name for name in names if _mostly(_CLOCK.fullmatch, name, sample)][:1]
    named = {folded(name): name for name in names if _TIME_NAME.fullmatch(folded(name))}
    if "year" in named and "month" in named:
        return [named[part] for part in ("year", "month", "day") if part in named]
    return list(named.values())[:1]


def _mostly(test: Any, name: str, sample: Sequence[Row]) -> bool:
    """A row of units or a total does not decide what a column is."""
    cells = [text for row in sample if not numbers.is_missing(text := text_of(row.get(name)))]
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _listed(table: Table) -> str:
    return ", ".join(map(quote, table.columns[:_LISTED_COLUMNS]))
