"""Several files as one table, and files as the inputs of rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from urllib.parse import unquote

from seqserve.errors import InvalidRequest
from seqserve.formats import encodings
from seqserve.rows.table import BrokenRow, Partitions, Row, Table

FILE_COLUMN = "file"
_PROSE = (".txt", ".md", ".html", ".htm", ".xml")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class FileList(Table):
    """A row for each file, with its path."""

    def __init__(self, paths: Sequence[Path | str]) -> None:
        super().__init__()
        self._paths = paths

    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        return ({FILE_COLUMN: str(path)} for path in self._paths)


class Concatenated(Table):
    """The rows of one table after those of another. An error names its file."""

    def __init__(self, parts: dict[Path, Table]) -> None:
        super().__init__()
        self.parts = parts

    @property
    def columns(self) -> list[str]:
        return list({name: None for part in self.parts.values() for name in part.columns})

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts.values())

    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        for path, part in self.parts.items():
            try:
                for row in part.rows(columns):
                    yield BrokenRow(row, f"{path}: {row.error}") if isinstance(row, BrokenRow) else row
            except InvalidRequest as error:
                raise InvalidRequest(f"{path}: {error}") from None
            self.notes |= part.notes


def are_inputs(paths: Iterable[Path | str], takes_file: bool, takes_text: bool) -> bool:
    """Whether each file is a row, and not a table of rows."""
    return takes_file or (takes_text and all(Path(path).suffix.lower() in _PROSE for path in paths))


def partitions(path: Path | str, named: str) -> Partitions:
    """From the folders such as `lang=en` in a file's path, but for those in the folder or pattern that was `named`."""
    found = (each.partition("=") for each in PurePath(path).parent.parts if each not in PurePath(named).parts)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, is_pair, value in found
        if name and is_pair
    }


def reader(
    as_bytes: bool, encoding: str | None, content: Callable[[str], bytes] = lambda path: Path(path).read_bytes()
) -> Callable[[str], bytes | str]:
    """A function from a path to that file's bytes or text. It raises InvalidRequest."""

    def read(path: str) -> bytes | str:
        try:
            data = content(path)
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"Cannot read {path[:300]}: {getattr(error, 'strerror', None) or error}.") from None
        return data if as_bytes else encodings.decode(data, encoding).text

    return read
