"""A run from or into a bucket. Ray Data's tasks read and write it, so that no row passes through this machine."""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from seqserve import rows
from seqserve.cli.run import cluster
from seqserve.cli.run.plan import Source, is_folder
from seqserve.cli.run.report import Report
from seqserve.client import map_batches
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import Input, RowTask
from seqserve.rows import buckets, files, output, parquet

_ERROR_COLUMN = "__seqserve_error"  # why a row has no input, on its way to an actor
_MIN_ROWS_A_FILE = 20_000


def run(
    name: str,
    options: dict[str, Any],
    column: str | None,
    inputs: list[str],
    folder: str,
    encoding: str | None,
    batch_size: int,
    source: Source,
    address: str,
    report: Report,
) -> None:
    task = RowTask(name, options, column)
    _check_output(inputs, folder)
    if len({each.partition("://")[0] if buckets.is_address(each) else "file" for each in inputs}) > 1:
        raise InvalidRequest("The inputs must all be in one kind of storage.")
    found = list(dict.fromkeys(each for given in inputs for each in _files(given)))
    if lists_files := not column and files.are_inputs(found, task.takes_file, task.takes_text):
        task = RowTask(name, options, files.FILE_COLUMN)
    else:
        found = [each for each in found if rows.format_of(buckets.name(each))] or found
    read = files.reader(task.takes_file, encoding, buckets.read) if lists_files or task.takes_file else None
    with cluster.session(address) as ray, report.showing(None):
        if lists_files:
            dataset = ray.data.from_items([{files.FILE_COLUMN: each} for each in found], override_num_blocks=1)
        elif all(rows.format_of(buckets.name(each)) == "parquet" for each in found):
            systems, paths = zip(*map(buckets.filesystem, found), strict=True)
            dataset = ray.data.read_parquet(list(paths), filesystem=systems[0])
        else:
            addresses = ray.data.from_items(found, override_num_blocks=len(found))
            dataset = addresses.map_batches(partial(_read, task, encoding), batch_size=None)
        blocks = dataset.repartition(target_num_rows_per_block=cluster.BLOCK_BATCHES * (1 if read else batch_size))
        answered = cluster.mapped(ray, blocks, _TableActor, task, source, set(), read, batch_size)
        system, path = buckets.filesystem(folder)
        answered.write_parquet(path, filesystem=system, min_rows_per_file=_MIN_ROWS_A_FILE)
    for written in buckets.listed(folder):
        with buckets.opened(written) as file:
            for batch in parquet.arrow().parquet.ParquetFile(file).iter_batches(columns=["flags", "error"]):
                report.count(batch.to_pylist())


def _files(given: str) -> list[str]:
    if not (found := buckets.listed(given)):
        raise InvalidRequest(f"There is no file at {given}; with a bucket, name files or folders, and no pattern.")
    return found


def _check_output(inputs: list[str], folder: str) -> None:
    if not is_folder(folder.partition("?")[0]):
        raise InvalidRequest("With a bucket, --output is a folder for Parquet files; end it in /.")
    within = f"{buckets.filesystem(folder)[1].rstrip('/')}/"
    if any(within.startswith(f"{buckets.filesystem(each)[1].rstrip('/')}/") for each in inputs):
        raise InvalidRequest(f"The output {folder} would overwrite the input, or become part of it; name another.")
    if buckets.listed(folder):  # Ray adds its files to those, and the rows would then be there twice
        raise InvalidRequest(f"The folder {folder} has files already; empty it, or name another --output.")


def _read(task: RowTask, encoding: str | None, paths: dict[str, Any]) -> Iterator[Any]:
    """JSONL and CSV go through our own readers, since Arrow's refuse a file for one bad row, and turn 007 into 7."""
    pa = parquet.arrow()
    for address in map(str, paths["item"]):
        with tempfile.NamedTemporaryFile() as copy, buckets.opened(address) as file:
            shutil.copyfileobj(file, copy)
            copy.flush()
            table = rows.open_table(Path(copy.name), list(task.columns.values()), encoding, buckets.name(address))
            if table.count:
                task.bind(table.columns)
            # The cells are checked here, since Arrow makes text of a column of mixed types.
            inputs = (task.input(row, (lambda path: b"") if task.takes_file else None) for row in table.rows())
            for batch in output.as_arrow(table)[1]:
                errors = [None if isinstance(each, dict) else str(each) for each in islice(inputs, len(batch))]
                yield pa.Table.from_batches([batch]).append_column(_ERROR_COLUMN, pa.array(errors, pa.string()))


class _TableActor(cluster.Actor):
    def __init__(
        self, task: RowTask, source: Source, used: set[str], versions: Any, read: Any, batch_size: int
    ) -> None:
        super().__init__(task, source, used, versions)
        self._read, self._batch_size = read, batch_size

    def __call__(self, table: Any) -> Any:
        errors = [None] * len(table)
        if _ERROR_COLUMN in table.schema.names:
            errors, table = table[_ERROR_COLUMN].to_pylist(), table.drop_columns(_ERROR_COLUMN)
        inputs: Iterator[Input] = (
            InvalidRequest(error) if error else self.task.input(row, self._read)
            for row, error in zip(map_batches.cells(self.task, table), errors, strict=True)
        )
        batches = self.task.batches(inputs, self._batch_size)
        return map_batches.answered(self.models, self.task, self.versions, table, batches)
