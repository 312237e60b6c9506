"""Tables as text. The named columns are translated; the separator is the one with which the header has those names."""

from collections.abc import Generator, Iterator
from functools import cache, partial
from itertools import islice
from sys import intern
from typing import NamedTuple

import regex

from seqserve.errors import InvalidRequest
from seqserve.formats import messages
from seqserve.formats.base import Entry, Format, Member, Options, Parts, broken, limit, line_of
from seqserve.text.marked import Marked

_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 30  # a title, notes and empty rows may stand above the header
_MAX_COLUMNS = 16_384  # as in Excel
_FORMULA = regex.compile(r"\s*+[=+@-]")


class _Cell(NamedTuple):
    text: str
    start: int
    end: int


def read(text: str, options: Options) -> Parts:
    limit(max(text.count("\n"), text.count("\r"), text.count('""')), 500_000, "lines or doubled quotes")
    separator, header, columns, identifier = _layout(text, options)
    if options.earlier:
        own = {_name(cell.text) for cell in header}
        if added := [cell.text for cell in _layout(options.earlier, options)[1] if _name(cell.text) not in {*own, ""}]:
            raise InvalidRequest(
                f"The existing translation's column {added[0][:40]!r} would be lost; add it to the source."
            )
    done = 0
    for row in _rows(text, separator if header[1:] else "\n", header[-1].end):
        if any(cell.text.strip() for cell in row[len(header) :]):
            cause = f"a row has more cells than the header's {len(header)}; quote a cell that holds {separator!r}"
            raise broken("CSV", line_of(text, row[0].start), cause)
        name = intern(row[identifier].text) if identifier is not None and identifier < len(row) else ""
        for index, cell in enumerate(row):
            if index in columns and cell.text and not cell.text.startswith("="):
                written = text[cell.start : cell.end]
                finish = partial(_written, separator, written.lstrip(" ").startswith('"'))
                key = (name, columns[index]) if name else ()
                yield text[done : cell.start]
                yield Entry(messages.mark(Marked.of(cell.text)), key=key, finish=finish, unchanged=written)
                done = cell.end
        yield ""
    yield text[done:]


def _layout(text: str, options: Options) -> tuple[str, list[_Cell], dict[int, str], int | None]:
    """As `_header`, and the first column that is not translated, by which a row is known."""
    separator, header, columns = _header(text, [name for name in (options.columns or "").split(",") if name.strip()])
    others = (index for index, cell in enumerate(header) if cell.text and index not in columns)
    return separator, header, columns, next(others, None)


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    """The rows, without comments."""
    separator, header, _, identifier = _layout(text, options)
    table = Member((), header[0].start, len(text), "mapping", value=text[header[0].start : header[-1].end])
    for row in _rows(text, separator, header[-1].end) if identifier is not None else ():
        if identifier is not None and identifier < len(row) and row[identifier].text:
            table.children.append(Member((row[identifier].text,), row[0].start, row[-1].end))
        yield ""
    return table


def _outline(text: str, options: Options) -> Iterator[object]:
    separator, header, columns, _ = _layout(text, options)
    for row in _rows(text, separator if header[1:] else "\n", header[-1].end):
        yield len(row), *(cell.text for index, cell in enumerate(row) if index not in columns)


def _header(text: str, names: list[str]) -> tuple[str, list[_Cell], dict[int, str]]:
    """The separator, the header's cells, and the named ones' names by their places."""
    limit(len(names), _MAX_COLUMNS, "named columns")
    wanted = {_name(name) for name in names}
    rows = [(separator, row) for separator in _SEPARATORS for row in _first_rows(text[: 1 << 18], separator)]
    fitting = [each for each in rows if wanted and wanted <= {_name(cell.text) for cell in each[1]}]
    if fitting:
        separator, header = max(fitting, key=lambda each: (sum(bool(cell.text) for cell in each[1]), -each[1][0].start))
        places = {index: _name(cell.text) for index, cell in enumerate(header)}
        return separator, header, {index: name for index, name in places.items() if name in wanted}
    _, widest = max(
        rows, key=lambda each: (sum(bool(cell.text) for cell in each[1]), -each[1][0].start), default=("", [])
    )
    known = ", ".join(repr(cell.text[:40]) for cell in widest[:30] if cell.text) or "none"
    absent = sorted(wanted - {_name(cell.text) for cell in widest})
    cause = f"The table has no column {absent[0][:40]!r}" if absent else "A table needs the columns to translate"
    raise InvalidRequest(f"{cause}; name them in `columns` (--columns), with commas. Its header has: {known}.")


def _name(cell: str) -> str:
    return intern(" ".join(cell.split()).casefold())


def _first_rows(text: str, separator: str) -> Iterator[list[_Cell]]:
    try:
        yield from islice(_rows(text, separator, 0), _MAX_ROWS_ABOVE_HEADER)
    except InvalidRequest:  # as it is with the wrong separator
        return


def _rows(text: str, separator: str, start: int) -> Iterator[list[_Cell]]:
    row: list[_Cell] = []
    pattern = _cell(separator)
    while start < len(text) or row:
        if not (found := pattern.match(text, start)):
            raise broken("CSV", line_of(text, start), 'a quoted cell does not end; write a quote inside one as ""')
        quoted = found["quoted"]
        row.append(_Cell(found["cell"] if quoted is None else quoted.replace('""', '"'), *found.span("cell")))
        limit(len(row), _MAX_COLUMNS, "columns")
        start = found.end()
        if found["last"] is not None:
            yield row
            row = []


@cache
def _cell(separator: str) -> "regex.Pattern[str]":
    """RFC 4180's grammar, since the csv module tells no positions, and so cannot leave other cells as they are."""
    between = regex.escape(separator)
    cell = rf' *+"(?P<quoted>[^"]*+(?:""[^"]*+)*+)" *+|(?!")[^{between}\r\n]*+'
    return regex.compile(rf"(?P<cell>{cell})(?:(?P<last>\r\n?|\n|\Z)|{between})")


def _written(separator: str, is_quoted: bool, text: str) -> str:
    if _FORMULA.match(text):
        text = "'" + text
    if is_quoted or any(character in text for character in separator + '"\r\n'):
        return '"' + text.replace('"', '""') + '"'
    return text


FORMAT = Format(read, (".csv", ".tsv"), "text/csv", existing="keys", outline=_outline, members=_members)
