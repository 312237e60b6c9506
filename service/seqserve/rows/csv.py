"""CSV as people save it: with any common separator, with empty rows, and with a title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from seqserve.contracts import charsets
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.rows import jsonl, lines
from seqserve.rows.table import MAX_COLUMNS, BrokenRow, Row, Table, folded, opened

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a single column, whose commas belong to its text
_MAX_ROWS_ABOVE_HEADER = 30
_SAMPLED_LINES = 100
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


class _Header(NamedTuple):
    separator: str
    cells: list[str]
    lines: int  # up to its end
    below: list[list[str]]  # the sample's other rows
    filled: list[int]  # how many cells of each of those are not blank


class CsvTable(Table):
    """Every cell is a string. A row that ends early lacks its last columns."""

    format = "csv"

    def __init__(self, path: Path, wanted: Sequence[str] = (), encoding: str | None = None) -> None:
        super().__init__()
        self._path, self._encoding = path, encoding
        csv.field_size_limit(max(csv.field_size_limit(), lines.MAX_LINE_CHARACTERS))
        sample = list(islice(lines.read(path, encoding, self.notes), _SAMPLED_LINES))
        header = _find_header(sample, {folded(name) for name in wanted})
        self._names = _names(header, wanted)
        self.separator = header.separator if self._names[1:] or header.cells[1:] else _NO_SEPARATOR
        self._first_line = header.lines
        self._is_padded = header.cells[1:] != [] and all(cell.startswith(" ") for cell in header.cells[1:] if cell)

    @property
    def columns(self) -> list[str]:
        return self._names

    @property
    def is_from_windows(self) -> bool:
        """Whether it has a byte order mark, or was found to be in Windows-1252."""
        with opened(self._path) as file:
            return bool(self.notes or charsets.unicode_form(file.read(4)))

    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        return (row for _, row in self.numbered_rows())

    def numbered_rows(self) -> Iterator[tuple[int, Row]]:
        """Each with the line on which it begins."""
        names, width = self._names, len(self._names)
        for number, cells, error in self._records():
            if len(cells) > width and not error and any(map(str.strip, cells[width:])):
                error = f"it has more cells than the header's {width}; quote a cell that holds {self.separator!r}"
                cells[width - 1 :] = [self.separator.join(cells[width - 1 :])]
            if any(map(str.strip, cells)):
                row = dict(zip(names, cells, strict=False))
                yield number, BrokenRow(row, f"Line {number} cannot be read: {error}.") if error else row

    def _records(self) -> Iterator[tuple[int, list[str], str]]:
        line = ""

        def remembered() -> Iterator[str]:
            nonlocal line
            for each in islice(lines.read(self._path, self._encoding, self.notes), self._first_line, None):
                yield (line := each)

        reader = csv.reader(remembered(), delimiter=self.separator, skipinitialspace=self._is_padded, strict=True)
        while True:
            number = self._first_line + reader.line_num + 1
            try:
                yield number, next(reader), ""
            except StopIteration:
                return
            except csv.Error:
                cause = 'a quoted cell does not end where it should; write a quote inside one as ""'
                if self._first_line + reader.line_num > number:  # no one can tell where the next row begins
                    raise InvalidRequest(f"Line {number} cannot be read: {cause}.") from None
                is_unquoted = self.separator in ("\t", _NO_SEPARATOR)  # such files are often written with no quoting
                yield number, line.rstrip("\r\n").split(self.separator), "" if is_unquoted else cause


def _find_header(sample: list[str], wanted: set[str]) -> _Header:
    """The first row that has the wanted names and is as wide as the rows below it."""

    def rank(header: _Header) -> tuple[int, bool, bool, int]:
        usual = Counter(header.filled).most_common(1)[0][0] if header.filled else 0
        is_even = 2 * [*map(len, header.below)].count(len(header.cells)) >= len(header.below)
        is_table = _filled(header.cells) > 1 or (len(header.cells) > 1 and not header.cells[0])
        is_full = _filled(header.cells) + (not header.cells[0]) >= usual
        return len(wanted & set(map(folded, header.cells))), is_table and is_even and is_full, is_table, -header.lines

    candidates = [header for separator in _SEPARATORS for header in _candidates(sample, separator)]
    if not candidates:
        return _Header(",", [], 0, [], [])
    first = min(candidates, key=lambda header: (header.lines, -len(header.cells)))
    best = max(candidates, key=lambda header: (*rank(header), len(header.cells)))
    # Under a lone name, a line of prose with a comma can look like a header.
    is_prose = len(first.cells) == 1 and sum(len(row) == len(best.cells) for row in best.below) < max(
        0.8 * len(best.below), 1
    )
    return first if is_prose and rank(first)[0] == rank(best)[0] else best


def _candidates(sample: list[str], separator: str) -> Iterator[_Header]:
    reader, found = csv.reader(sample, delimiter=separator), []
    with suppress(csv.Error):
        for cells in reader:
            if _filled(cells):
                found.append((cells, reader.line_num))
    rows = [cells for cells, _ in found]
    filled = list(map(_filled, rows))
    for below, (cells, end) in enumerate(found[:_MAX_ROWS_ABOVE_HEADER], 1):
        if len(cells) > MAX_COLUMNS:
            raise TooLarge(f"Line {end} has over {MAX_COLUMNS:,} columns; leave some out.")
        yield _Header(separator, [_unquoted(cell) for cell in cells], end, rows[below:], filled[below:])


def _unquoted(cell: str) -> str:
    """The csv module keeps quotes that follow a space."""
    return f" {cell.strip()[1:-1]}" if re.fullmatch(r' +".*" *', cell) else cell


def _filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _names(header: _Header, wanted: Sequence[str]) -> list[str]:
    """A column with no name, or with another's, gets its number, so that no cell is lost."""
    cells = [cell.strip() for cell in header.cells]
    while cells and not cells[-1] and not any(_filled(row[len(cells) - 1 : len(cells)]) for row in header.below):
        cells.pop()
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        if cell in names and folded(cell) in map(folded, wanted):
            raise InvalidRequest(f"Two columns are named {quote(cell)}; rename one.")
        name = cell or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def write(file: BinaryIO, columns: list[str], rows: Iterable[Row], separator: str, verbatim: Collection[str]) -> None:
    """Text that a spreadsheet would run gets an apostrophe, except in `verbatim`, the columns that were CSV before."""
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(name if name in verbatim else _cell(name) for name in columns)
    for row in rows:
        writer.writerow(row.get(name) if name in verbatim else _cell(row.get(name)) for name in columns)
    text.detach()


def _cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    if isinstance(value, dict | list | bool):
        return jsonl.dumps(value)
    text = jsonl.spelled(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
