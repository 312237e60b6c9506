"""Reading and writing rows as JSONL, CSV and Parquet, a few at a time. pyarrow is imported only for Parquet."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from seqserve.rows.csv import CsvTable
from seqserve.rows.jsonl import JsonlTable
from seqserve.rows.parquet import ParquetTable
from seqserve.rows.table import BrokenRow, Partitions, Row, Table, opened

__all__ = ["SUFFIXES", "BrokenRow", "CsvTable", "Row", "Table", "format_of", "open_table"]

SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}


def format_of(name: str) -> str | None:
    return SUFFIXES.get(PurePath(name).suffix.lower())


def open_table(
    path: Path,
    wanted: Sequence[str] = (),
    encoding: str | None = None,
    name: str | None = None,
    partitions: Partitions | None = None,
) -> Table:
    """The format follows from `name`, by default the path's, or else from the first bytes. Raises InvalidRequest.

    `wanted` are columns that the caller expects, which tell a CSV's header from a title. `Table.find` requires one.
    """
    with opened(path) as file:
        head = file.read(256)
    format = format_of(path.name if name is None else name)
    if format == "parquet" or (not format and head.startswith(b"PAR1")):
        return ParquetTable(path, partitions or {})
    if format == "jsonl" or (not format and head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))):
        return JsonlTable(path, encoding)
    return CsvTable(path, wanted, encoding)
