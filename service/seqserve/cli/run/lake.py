"""A run from or into a bucket. Ray Data's tasks read and write it, so that no row passes through this machine."""

import hashlib
import pickle
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from seqserve import rows
from seqserve.cli.run import cluster
from seqserve.cli.run.parts import Folder, FolderRecord, Part
from seqserve.cli.run.plan import Source, is_folder
from seqserve.cli.run.record import options_of
from seqserve.cli.run.report import Report, Tally
from seqserve.client import map_batches
from seqserve.client.rows import OneVersion
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import RowTask
from seqserve.rows import Table, buckets, files, output, parquet
from seqserve.rows.table import Partitions


@dataclass(frozen=True)
class _Input:
    """A file of rows, or else all the files that are a row each."""

    number: int
    address: str | list[str]
    size: int
    partitions: Partitions
    done: frozenset[int] = frozenset()  # the first rows of its parts that an earlier run has written


def run(
    name: str,
    options: dict[str, Any],
    column: str | None,
    given: list[str],
    address: str,
    encoding: str | None,
    batch_size: int,
    source: Source,
    ray_address: str,
    restart: bool,
    report: Report,
) -> None:
    task, folder = RowTask(name, options, column), Folder(address)
    _check_output(given, address)
    inputs, digest = _inputs(given, task, column)
    if lists_files := isinstance(inputs[0].address, list):
        task = RowTask(name, options, files.FILE_COLUMN)
    content = partial(buckets.read, given=given)
    read = files.reader(task.takes_file, encoding, content) if lists_files or task.takes_file else None
    part_rows = cluster.BLOCK_BATCHES * (1 if read else batch_size)
    record = FolderRecord(input=digest, options=options_of(task, options, encoding), part_rows=part_rows)
    record, done = folder.open(record, restart)
    if used := {model for part in done for model in part.models}:
        OneVersion(task, used).require_served(source.served(), options.get("version"))
    progress = _Progress(inputs, report)
    for part in done:
        progress.count(part)
    if rest := _rest(inputs, done):
        if done:
            report.goes_on()
        with cluster.session(ray_address) as ray, report.showing(report.total):
            seeds = ray.data.from_items(list(map(pickle.dumps, rest)), override_num_blocks=len(rest))
            blocks = seeds.map_batches(
                _read, fn_args=[task, encoding, record.part_rows], batch_size=None, batch_format="pyarrow"
            )
            written = cluster.mapped(ray, blocks, _PartActor, task, source, used, read, batch_size, folder)
            for part in cluster.results(written):
                progress.count(part)
        if _inputs(given, task, column)[1] != digest:
            raise InvalidRequest("The input has changed during the run; begin again with --restart.")
    else:
        report.has_finished_before()
    folder.finish()


def _inputs(given: list[str], task: RowTask, column: str | None) -> tuple[list[_Input], str]:
    """With a digest of their names, sizes and times, since one of their content would read the whole bucket."""
    found: dict[str, Any] = {}
    roots: dict[str, str] = {}  # the path that was given for each
    for each in given:
        if not (listed := buckets.listed(each)):
            raise InvalidRequest(f"There is no file at {each}; with a bucket, name files or folders, and no pattern.")
        found |= listed
        roots |= dict.fromkeys(listed, buckets.filesystem(each)[1])
    if not column and files.are_inputs(map(buckets.name, found), task.takes_file, task.takes_text):
        inputs = [_Input(0, list(map(buckets.public, found)), 1, {})]
    else:
        found = {each: info for each, info in found.items() if rows.format_of(buckets.name(each))} or found
        inputs = [
            _Input(number, each, info.size, files.partitions(info.path, roots[each]))
            for number, (each, info) in enumerate(found.items())
        ]
    stamps = [(info.path, info.size, info.mtime_ns) for info in found.values()]
    return inputs, hashlib.sha256(ascii(stamps).encode()).hexdigest()


def _check_output(inputs: list[str], folder: str) -> None:
    if not is_folder(folder.partition("?")[0]):
        raise InvalidRequest("With a bucket, --output is a folder for Parquet files; end it in /.")
    within = f"{buckets.filesystem(folder)[1].rstrip('/')}/"
    for path in (f"{buckets.filesystem(each)[1].rstrip('/')}/" for each in inputs):
        if within.startswith(path) or path.startswith(within):
            raise InvalidRequest(f"The output {folder} would overwrite the input, or become part of it; name another.")


def _rest(inputs: list[_Input], done: list[Part]) -> list[_Input]:
    starts: dict[int, set[int]] = {each.number: set() for each in inputs}
    counts = Counter[int]()
    for part in done:
        starts[part.input].add(part.start)
        counts[part.input] += part.tally.rows
    whole = {part.input for part in done if counts[part.input] == part.input_rows}
    return [replace(each, done=frozenset(starts[each.number])) for each in inputs if each.number not in whole]


class _Progress:
    """A file's rows are known once it has been read. Those of the others are estimated from their bytes."""

    def __init__(self, inputs: list[_Input], report: Report) -> None:
        self._unread = {each.number: each.size for each in inputs}
        self._report, self._all_bytes, self._bytes, self._rows = report, sum(self._unread.values()), 0, 0
        self._notes: set[str] = set()

    def count(self, part: Part) -> None:
        if part.input in self._unread:
            self._bytes += self._unread.pop(part.input)
            self._rows += part.input_rows
            self._report.total = self._rows * self._all_bytes // self._bytes
        for note in part.notes:
            if note not in self._notes:
                self._notes.add(note)
                self._report.tell(f"note: {note}")
        self._report.count(part.tally, part.name)


def _read(seeds: Any, task: RowTask, encoding: str | None, part_rows: int) -> Iterator[dict[str, list[bytes]]]:
    """Blocks of the parts that are not done: each one's columns for the output, and its cells for the task."""
    for each in map(pickle.loads, seeds["item"].to_pylist()):
        with _opened(each, list(task.columns.values()), encoding) as table:
            if table.count:
                task.bind(table.columns)
            # The cells come from our own readers, since Arrow makes text of a column of mixed types.
            cells = table.rows(task.columns.values())
            for number, columns in enumerate(parquet.in_tables(output.as_arrow(table)[1], part_rows)):
                part = Part(input=each.number, input_rows=table.count, start=number * part_rows)
                part.notes = [*sorted(table.notes), *output.renamings(table.columns)]
                block = part, columns, list(islice(cells, len(columns)))
                if part.start not in each.done:
                    yield {"block": [pickle.dumps(block)]}


@contextmanager
def _opened(each: _Input, wanted: list[str], encoding: str | None) -> Iterator[Table]:
    """Through our own readers, since Arrow's refuse a file for one bad row, and turn 007 into 7."""
    if isinstance(each.address, list):
        yield files.FileList(each.address)
        return
    with tempfile.NamedTemporaryFile() as copy:
        with buckets.opened(each.address) as file:
            shutil.copyfileobj(file, copy, 8 << 20)
        copy.flush()
        try:
            yield rows.open_table(Path(copy.name), wanted, encoding, buckets.name(each.address), each.partitions)
        except InvalidRequest as error:
            raise InvalidRequest(f"{buckets.name(each.address)}: {error}") from None


class _PartActor(cluster.Actor):
    def __init__(
        self, task: RowTask, source: Source, used: set[str], versions: Any, read: Any, batch_size: int, folder: Folder
    ) -> None:
        super().__init__(task, source, used, versions)
        self._read, self._batch_size, self._folder = read, batch_size, folder

    def answer(self, block: Any) -> Iterator[Part]:
        part, columns, cells = block
        self.task.bind(columns.schema.names)
        inputs = (self.task.input(row, self._read) for row in cells)
        batches = self.run(self.task.batches(inputs, self._batch_size), part.start)
        results = [result for batch in batches for result in batch.results]
        part.tally, part.models = Tally.of(results), sorted({model for batch in batches for model in batch.models})
        self._folder.write(part, map_batches.with_results(self.task, columns, results))
        yield part
