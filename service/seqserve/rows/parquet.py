"""Parquet, through pyarrow, which is an extra."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.rows import jsonl
from seqserve.rows.table import Partitions, Row, Table, opened

BATCH_ROWS = 1024
_ROW_GROUP_BYTES = 4 << 20
_READ_BUFFER_BYTES = 1 << 20


def arrow() -> Any:
    """The module `pyarrow`, with `pyarrow.parquet`."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InvalidRequest("Parquet needs pyarrow; install seqserve with its extra `parquet`.") from None
    return pyarrow


class ParquetTable(Table):
    format = "parquet"

    def __init__(self, path: Path, partitions: Partitions) -> None:
        super().__init__()
        self._path = path
        with self._open() as file:
            self.schema, self._count = file.schema_arrow, int(file.metadata.num_rows)
        if len(set(names := self.schema.names)) < len(names):
            raise InvalidRequest(f"Two columns are named {quote(max(names, key=names.count))}; rename one.")
        self._partitions = {name: value for name, value in partitions.items() if name not in names}
        for name in self._partitions:
            self.schema = self.schema.append(arrow().field(name, "string"))

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    @property
    def count(self) -> int:
        return self._count

    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        for batch in self.batches(columns):
            yield from batch.to_pylist()

    def batches(self, columns: Collection[str] | None = None) -> Iterator[Any]:
        """The rows as Arrow's record batches, which keep every type."""
        pa = arrow()
        with self._open() as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=columns and list(columns), use_threads=False):
                for name, value in self._partitions.items():
                    batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                yield batch

    @contextmanager
    def _open(self) -> Iterator[Any]:
        pa = arrow()
        try:
            with opened(self._path) as file:  # without these options, a whole row group is read at once
                yield pa.parquet.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InvalidRequest(f"The input cannot be read as Parquet: {str(error)[:200]}") from None


def infer_schema(columns: list[str], rows: Iterable[Row]) -> Any:
    """A column whose values have no one type, or no value at all, is text."""
    pa = arrow()
    types, mixed = dict.fromkeys(columns, pa.null()), set[str]()
    for chunk in chunks(rows):
        for name in types.keys() - mixed:
            try:
                found = pa.array([row.get(name) for row in chunk]).type
                pair = [pa.schema([(name, each)]) for each in (types[name], found)]
                types[name] = pa.unify_schemas(pair, promote_options="permissive").field(0).type
            except (pa.ArrowException, ValueError, OverflowError):
                mixed.add(name)
    mixed |= {name for name, type in types.items() if type == pa.null() or "struct<>" in str(type)}
    return pa.schema([(name, pa.string() if name in mixed else type) for name, type in types.items()])


def to_batch(rows: list[Row], schema: Any) -> Any:
    pa = arrow()
    columns = [[row.get(field.name) for row in rows] for field in schema]
    arrays = [
        pa.array(list(map(_text, values)) if field.type == pa.string() else values, field.type)
        for field, values in zip(schema, columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def write(file: BinaryIO, schema: Any, batches: Iterable[Any]) -> None:
    pa = arrow()
    group, size = [], 0
    with pa.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group, schema))


def in_tables(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Tables of that many rows, and then of the rest."""
    pa, held = arrow(), list[Any]()
    for batch in batches:
        table = pa.Table.from_batches([*held, batch])
        while len(table) >= size:
            yield table.slice(0, size)
            table = table.slice(size)
        held = table.to_batches() if len(table) else []
    if held:
        yield pa.Table.from_batches(held)


def chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    rest = iter(rows)
    return iter(lambda: list(islice(rest, BATCH_ROWS)), [])


def _text(value: Any) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else jsonl.dumps(value)).encode(errors="backslashreplace")
