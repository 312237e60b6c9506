"""One column of a CSV file, as spreadsheets and people save them."""

import codecs
import csv
import io
import math
import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

_MISSING = re.compile(r"|-+|[–—?.]|n/?a|n\.a\.|nan|null|none|missing|#[a-z/0]+[!?]?", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand )?total|sum|average|mean", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?", re.I)
    for mark, other in (".,", ",.")
}
_DATES = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y-%m", "%Y-%m-%d %H:%M:%S")

Row = tuple[int, list[str]]  # with its line number


class SeriesError(Exception):
    """Its message names the cause and the fix."""


def read_column(path: Path, column: str, decimal: str | None = None) -> np.ndarray:
    """The values from the first that is present to the last, oldest first, with NaN where one is missing.

    `column` is a name in any letter case, or a number from 1. `decimal` is "." or ",", where the file does not show it.
    """
    rows, index, delimiter = _table(_text(path), column)
    if _newest_first([cells for _, cells in rows], index):
        rows.reverse()
    cells = [(line, cells[index] if index < len(cells) else "") for line, cells in rows]
    values = np.array(_values(cells, decimal, delimiter))
    present = np.flatnonzero(~np.isnan(values))
    if not len(present):
        raise SeriesError(f"the column {column!r} has no values.")
    return values[present[0] : present[-1] + 1]


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SeriesError(f"{path} cannot be read: {error.strerror}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SeriesError(f"{path} is a workbook; save it as CSV.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if not text.strip():
        raise SeriesError(f"{path} is empty.")
    return text


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [unicodedata.normalize("NFKC", cell).strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise SeriesError(f"line {reader.line_num} cannot be read ({error}); check its quotes.") from error
    return [(line, cells) for line, cells in rows if not "".join(cells).startswith("```")]


def _table(text: str, column: str) -> tuple[list[Row], int, str]:
    """The data rows, the column's index, and the delimiter."""
    # Commas come last, since they also occur inside the numbers of files that use another delimiter.
    lines = [line for line in text.splitlines() if line.strip()]
    delimiter = next((each for each in "\t;|" if sum(each in line for line in lines) > len(lines) / 2), ",")
    rows = _rows(text, delimiter)
    wanted = unicodedata.normalize("NFKC", column).strip().casefold()
    headers = [at for at, (_, cells) in enumerate(rows) if wanted in map(str.casefold, cells)]
    if column.isdecimal() and int(column):
        index, start = int(column) - 1, 0
        width = max((len(cells) for _, cells in rows[len(rows) // 2 :]), default=0)
    elif headers:
        start = max(headers, key=lambda at: len(list(filter(None, rows[at][1]))))  # a title may be the name too
        names = [cell.casefold() for cell in rows[start][1]]
        if names.count(wanted) > 1:
            raise SeriesError(f"several columns are called {column!r}; give the column's number, from 1.")
        index, width = names.index(wanted), len(names)
    else:
        names = next((cells for _, cells in rows if len(list(filter(None, cells))) > 1), rows[0][1])
        raise SeriesError(f"there is no column {column!r}; the columns seem to be {', '.join(filter(None, names))}.")
    if width == 1:  # a comma is then part of a number, and an empty line is a missing value
        rows = [(line, [delimiter.join(cells)]) for line, cells in rows]
    data = []
    for line, cells in rows[start:]:
        if any(cells[width:]):
            raise SeriesError(f"line {line} has more fields than the header; quote values that contain {delimiter!r}.")
        cell = cells[index] if index < len(cells) else ""
        is_heading = cell.casefold() == wanted and not column.isdecimal()
        is_heading |= not data and not re.search(r"(?<![\w^])\d|^[+-]?inf", cell, re.I)  # a title, or units
        is_note = width > 1 and not any(cells[1:]) and not re.match(r"\W?\d", "".join(cells))
        if not (is_heading or is_note or any(map(_SUMMARY.fullmatch, cells))):
            data.append((line, cells))
    return data, index, delimiter


def _number(cell: str, mark: str) -> float | None:
    cell = re.sub(r"\s*[$€£¥%]\s*", "", cell).replace("−", "-")
    cell = re.sub(r"^\((.*)\)$", r"-\1", cell)  # as accountants write it
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    value = float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
    return value if math.isfinite(value) else None


def _values(cells: list[tuple[int, str]], decimal: str | None, delimiter: str) -> list[float]:
    readings = {
        mark: [math.nan if _MISSING.fullmatch(cell) else _number(cell, mark) for _, cell in cells]
        for mark in decimal or ".,"
    }
    whole = [values for values in readings.values() if None not in values]
    if not whole:
        line, cell = cells[min(readings.values(), key=lambda values: values.count(None)).index(None)]
        raise SeriesError(f"line {line} has {cell!r}, which is not a finite number; correct it or leave it empty.")
    for (line, cell), first, second in zip(cells, whole[0], whole[-1], strict=True):
        if abs(first - second) > 0 and ("," in cell or delimiter == ";"):
            raise SeriesError(f"line {line} has {cell!r}, which is {first:g} or {second:g}; pass --decimal . or ,")
    return whole[0]


def _newest_first(rows: list[list[str]], index: int) -> bool:
    for at in range(min(map(len, rows), default=0)):
        for form in _DATES if at != index else ():
            with suppress(ValueError):
                dates = [datetime.strptime(cells[at].replace("T", " "), form) for cells in rows]
                if all(later <= earlier for earlier, later in pairwise(dates)):
                    return dates[0] > dates[-1]
    return False
