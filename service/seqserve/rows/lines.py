"""A text file's lines, decoded as whole files are, without holding the file in memory."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from seqserve.contracts import charsets
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.formats import encodings
from seqserve.rows.table import opened

MAX_LINE_CHARACTERS = 1 << 25

_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF-", b"PAR1")  # Excel's two, gzip, PDF and Parquet


def read(path: Path, encoding: str | None, notes: set[str]) -> Iterator[str]:
    """With their line ends, and without a byte order mark."""
    if encoding and not charsets.lookup(encoding):
        raise InvalidRequest(f"{encoding[:40]!r} is not an encoding; try one such as utf-8, cp1251 or shift_jis.")
    with opened(path) as file:
        if (head := file.read(8)).startswith(_NOT_TEXT):
            raise InvalidRequest("The input is not plain text; unpack it, or save it as CSV, JSONL or Parquet.")
        file.seek(0)
        stated = encoding or charsets.unicode_form(head)
        with io.TextIOWrapper(file, stated or "utf-8", "strict" if stated else "surrogateescape", newline="") as text:
            try:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
                    if len(line) == MAX_LINE_CHARACTERS:
                        raise TooLarge(f"Line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                    if not line.isascii() and _UNDECODED.search(line):
                        line = _as_windows_1252(line, number)
                        notes.add(encodings.ASSUMED)
                    yield line.lstrip("\ufeff")
            except UnicodeError:
                raise InvalidRequest(f"The input is not valid {stated}; save it as UTF-8.") from None


def _as_windows_1252(line: str, number: int) -> str:
    try:
        return encodings.decode(line.encode(errors="surrogateescape")).text
    except InvalidRequest:
        advice = "save it as UTF-8, or name its encoding with `encoding` (--encoding)"
        raise InvalidRequest(f"Line {number} is not UTF-8 or Windows-1252; {advice}.") from None
