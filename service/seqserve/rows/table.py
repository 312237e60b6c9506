"""What every source of rows gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge

Row = dict[str, Any]
Partitions = dict[str, str | None]  # columns that a partitioned dataset keeps in the names of a file's folders

MAX_COLUMNS = 16_384  # as in Excel
_LISTED_COLUMNS = 50


class BrokenRow(Row):
    """A row that could not be read, with whatever of it could."""

    def __init__(self, cells: Row, error: str) -> None:
        super().__init__(cells)
        self.error = error


class Table(ABC):
    """It holds no open file, and may be read again and again. Whatever reads raises InvalidRequest or TooLarge."""

    format = ""  # of its file, as in `SUFFIXES`

    def __init__(self) -> None:
        self.notes: set[str] = set()  # what reading had to assume, which the user must be told

    @abstractmethod
    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        """In order, without empty lines. With `columns`, other cells may be left out."""

    @property
    def columns(self) -> list[str]:
        return self._shape[0]

    @property
    def count(self) -> int:
        return self._shape[1]

    def find(self, name: str) -> str:
        return find_column(name, self.columns)

    @cached_property
    def _shape(self) -> tuple[list[str], int]:
        names: Row = {}
        count = 0
        for row in self.rows():
            names.update(row)
            count += 1
            if len(names) > MAX_COLUMNS:
                raise TooLarge(f"The rows have over {MAX_COLUMNS:,} different columns; leave some out.")
        return list(names), count


def find_column(name: str, columns: Collection[str]) -> str:
    """The column of that name, in any letter case. The error lists the columns that there are."""
    if name in columns:
        return name
    found = [each for each in columns if folded(each) == folded(name)]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(map(quote, (found or list(columns))[:_LISTED_COLUMNS])) or "none"
    if found:
        raise InvalidRequest(f"Several columns could be {quote(name)}; name one of {listed} exactly.")
    raise InvalidRequest(f"There is no column {quote(name)}; name one with `column` (--column). The columns: {listed}.")


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
