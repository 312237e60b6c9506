"""The series of a CSV, Parquet or JSONL file: one for each column of values, and for each group of rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.forecasts import ForecastFileRequest
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.rows import BrokenRow, CsvTable, Row, Table, open_table
from seqserve.rows.table import folded
from seqserve.series import columns, dates, numbers
from seqserve.series.columns import Columns, text_of
from seqserve.series.distinct import parse_distinct
from seqserve.series.history import History
from seqserve.series.steps import Step

_SUMMARY_WORD = re.compile("total|sum|average|mean")  # for text in lower case, which is faster to search
_SUMMARY = re.compile(rf"(grand total|subtotal|{_SUMMARY_WORD.pattern}):?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?")
_DIGIT = re.compile(r"(?<![\w^])\d")  # not that of a unit, such as m2


class Read(NamedTuple):
    histories: list[History]
    columns: Columns
    warnings: list[str]


def read(path: Path, options: ForecastFileRequest, max_cells: int | None = None) -> Read:
    """`options.file` is not used. Raises InvalidRequest or TooLarge."""
    wanted = [name for stated in (options.column, options.time, options.by) if stated for name in stated.split(",")]
    table = open_table(path, wanted, name=options.name)
    chosen = columns.choose(table, options.column, options.time, options.by)
    names = [*chosen.by, *chosen.time, *chosen.values]
    lines, found, zone = list[int](), list[Any](), dates.zone_of(options.timezone)
    for line, row in _data_rows(table, chosen):
        lines.append(line)
        found += map(row.get, names)
        if max_cells and len(found) > max_cells:
            raise TooLarge(f"The file has over {max_cells:,} cells to read; split it, or use `seqserve forecast`.")
    if not lines:
        raise InvalidRequest(f"The column {quote(chosen.values[0])} has no values.")

    given = {name: found[at :: len(names)] for at, name in enumerate(names)}
    cells = {name: list(map(text_of, column)) for name, column in given.items()}
    zone = zone or (_recorded_zone(given[chosen.time[0]]) if chosen.time else None)

    def place(at: int) -> str:
        return f"{'Line' if isinstance(table, CsvTable) else 'Row'} {lines[at]}"

    stamps = [" ".join(parts).strip() for parts in zip(*(cells[name] for name in chosen.time), strict=True)]
    times = parse_distinct(stamps, place, partial(dates.parse, order=options.date_order)) if chosen.time else None
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    keys = zip(*(cells[name] for name in chosen.by), strict=True) if chosen.by else [()] * len(lines)
    for at, key in enumerate(keys):
        groups[key].append(at)
    step, histories = Step.parse(options.step) if options.step else None, []
    trusts_point = not isinstance(table, CsvTable) or table.separator != ";"
    parse_numbers = partial(numbers.parse, decimal=options.decimal, trusts_point=trusts_point)
    for column_name in chosen.values:
        values = np.array(parse_distinct(cells[column_name], place, parse_numbers))
        for key, rows in groups.items():
            checkpoint()
            name = " / ".join([*key, *[column_name] * (len(chosen.values) > 1 or not key)])
            # Rows after the last value are those that a spreadsheet has ready for the future.
            rows = _up_to_last_value(rows, values, times)
            own = [times[at] for at in rows] if times and rows else None
            histories.append(History.of(name, f"The series {quote(name)}", values[rows], own, step, zone))
    notes = [] if times or options.time else ["No column has dates, so each row is one step, with the oldest first."]
    return Read(histories, chosen, [*sorted(table.notes), *notes])


def _recorded_zone(times: list[Any]) -> ZoneInfo | None:
    """Parquet has one for a whole column."""
    first = next((each for each in times if each is not None), None)
    return first.tzinfo if isinstance(first, datetime) and isinstance(first.tzinfo, ZoneInfo) else None


def _up_to_last_value(rows: list[int], values: np.ndarray, times: Sequence[dates.Time] | None) -> list[int]:
    def when(at: int) -> Any:
        time = times[at] if times else at
        return time.replace(tzinfo=None) if isinstance(time, datetime) else time

    if not (is_gap := np.isnan(values[rows])).any():
        return rows
    filled = [when(at) for at in compress(rows, ~is_gap)]
    last = max(filled, default=None)
    return [at for at in rows if filled and when(at) <= last]


def _is_datum(cell: str) -> bool:
    return numbers.is_number(cell) or numbers.is_missing(cell) or dates.is_date(cell)


def _is_ordinary(row: Row, column: str) -> bool:
    """A quick test that nearly every row passes, and that no note, header or total does."""
    has_number = not isinstance(row, BrokenRow) and _PLAIN_NUMBER.fullmatch(row.get(column, ""))
    return bool(has_number) and not _SUMMARY_WORD.search(text_of(" ".join(row.values())).casefold())


def _data_rows(table: Table, chosen: Columns) -> Iterator[tuple[int, Row]]:
    """With their line numbers; without a row of units, a repeated header, totals and notes."""
    if not isinstance(table, CsvTable):
        for number, row in enumerate(table.rows([*chosen.by, *chosen.time, *chosen.values]), 1):
            checkpoint()
            if isinstance(row, BrokenRow):
                raise InvalidRequest(row.error)
            yield number, row
        return
    names, column, last = table.columns, chosen.values[0], 0
    if all(map(_is_datum, (*chosen.time, *chosen.values, names[0]))):
        yield (last := 1), dict(zip(names, names, strict=True))  # there is no header
    for line, row in table.numbered_rows():
        checkpoint()
        if last and line == last + 1 and _is_ordinary(row, column):
            yield (last := line), row
            continue
        first, *rest = (text_of(row.get(name)) for name in names)
        value = text_of(row.get(column))
        if first.startswith(("#", "```")) and not numbers.is_missing(first) and not numbers.is_number(value):
            continue
        if rest and not any(rest) and re.search(r"[^\W\d]{3}", first) and not _is_datum(first):
            continue  # a note
        if isinstance(row, BrokenRow):
            raise InvalidRequest(row.error)
        is_gap = not chosen.time and numbers.is_missing(value)
        is_units = not last and not is_gap and not _DIGIT.search(" ".join([first, *rest]))
        label = " ".join(text_of(row.get(name)) for name in chosen.time).strip()
        is_summary = _SUMMARY.fullmatch(label) or (not label and any(map(_SUMMARY.fullmatch, (first, *rest))))
        if is_units or is_summary or (folded(value) == folded(column) and not numbers.is_number(value)):
            continue
        if not rest and last and line > last + 1:
            raise InvalidRequest(f"Line {last + 1} is empty; write n/a there if it is a gap, or else remove it.")
        yield (last := line), row
