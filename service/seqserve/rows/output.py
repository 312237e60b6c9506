"""Writing a table's rows with their results."""

import codecs
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO

from seqserve.errors import InvalidRequest
from seqserve.rows import csv, jsonl, parquet
from seqserve.rows.files import Concatenated
from seqserve.rows.table import Row, Table

RESULT_COLUMNS = ("output", "flags", "warnings", "error")
MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv; charset=utf-8",
    "tsv": "text/tab-separated-values; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
}

Results = Callable[[], Iterable[Row]]  # one for each row; Parquet reads them twice, first for their type


def write(file: BinaryIO, format: str, table: Table, results: Results) -> None:
    if format == "parquet":
        return _write_parquet(file, table, results)
    names = kept_names(table.columns)
    rows = (
        {names[name]: cell for name, cell in row.items()} | result
        for row, result in zip(table.rows(), results(), strict=True)
    )
    if format == "jsonl":
        return jsonl.write(file, rows)
    sources = [part for part in _parts(table) if isinstance(part, csv.CsvTable)]
    if any(part.is_from_windows for part in sources):
        file.write(codecs.BOM_UTF8)  # without which Excel does not read UTF-8
    verbatim = set(names.values()) if len(sources) == len(_parts(table)) else set()
    joined = (row | {"flags": ", ".join(row["flags"]), "warnings": " ".join(row["warnings"])} for row in rows)
    return csv.write(file, [*names.values(), *RESULT_COLUMNS], joined, "\t" if format == "tsv" else ",", verbatim)


def kept_names(columns: Collection[str]) -> dict[str, str]:
    """What each of the input's columns is called in the output, where a result's column may have taken its name."""
    names = {name: name for name in columns}
    for name in RESULT_COLUMNS:
        while name in names and (names[name] in columns or names[name] in RESULT_COLUMNS):
            names[name] = f"original_{names[name]}"
    return names


def renamings(columns: Collection[str]) -> list[str]:
    return [f"The input's column {old!r} is kept as {new!r}." for old, new in kept_names(columns).items() if old != new]


def result_schema(output_type: Any) -> Any:
    pa = parquet.arrow()
    types = [output_type, pa.list_(pa.string()), pa.list_(pa.string()), pa.string()]
    return pa.schema(zip(RESULT_COLUMNS, types, strict=True))


def with_results(inputs: Any, results: Any) -> Any:
    """An Arrow table or record batch, with the columns of another after its own."""
    names = [*kept_names(inputs.schema.names).values(), *RESULT_COLUMNS]
    return type(inputs).from_arrays([*inputs.columns, *results.columns], names=names)


def _write_parquet(file: BinaryIO, table: Table, results: Results) -> None:
    pa = parquet.arrow()
    schema, batches = as_arrow(table)
    added, rest = result_schema(parquet.infer_schema(["output"], results()).field(0).type), iter(results())
    whole = pa.schema(zip([*kept_names(schema.names).values(), *added.names], schema.types + added.types, strict=True))
    if (index := (schema.metadata or {}).get(b"pandas")) and not renamings(schema.names):
        whole = whole.with_metadata({b"pandas": index})  # which says what was a data frame's index
    joined = (with_results(each, parquet.to_batch(list(islice(rest, len(each))), added)) for each in batches)
    parquet.write(file, whole, joined)


def as_arrow(table: Table) -> tuple[Any, Iterator[Any]]:
    """A schema, and the rows as record batches. Parquet's own types are kept, and other formats' are inferred."""
    pa = parquet.arrow()
    parts = [part for part in _parts(table) if isinstance(part, parquet.ParquetTable)]
    if len(parts) < len(_parts(table)):
        schema = parquet.infer_schema(table.columns, table.rows())
        return schema, (parquet.to_batch(rows, schema) for rows in parquet.chunks(table.rows()))
    try:
        schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidRequest(f"The Parquet files' columns do not agree: {error}") from None

    def conformed(batch: Any) -> Any:
        columns = [batch[name] if name in batch.schema.names else pa.nulls(len(batch)) for name in schema.names]
        return pa.RecordBatch.from_arrays(list(map(pa.Array.cast, columns, schema.types)), names=schema.names)

    return schema, (each if each.schema == schema else conformed(each) for part in parts for each in part.batches())


def _parts(table: Table) -> list[Table]:
    return list(table.parts.values()) if isinstance(table, Concatenated) else [table]
