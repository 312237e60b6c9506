"""What a run reads and where it writes, settled before any model is loaded."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import seqserve
from seqserve import rows
from seqserve.client.rows import ALONE
from seqserve.contracts.schema import ModelInfo
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import Input, RowTask
from seqserve.rows import Table, files, parquet
from seqserve.rows.output import renamings
from seqserve.rows.table import Partitions

_IN_FOLDER = "rows.parquet"  # if the output is a folder


class Source(NamedTuple):
    """Of the models: a store, or else a server."""

    store: str | None
    url: str
    api_key: str | None

    def open(self, **settings: Any) -> "seqserve.Models":
        return seqserve.open(self.store, **ALONE | settings) if self.store else seqserve.connect(self.url, self.api_key)

    def served(self) -> list[ModelInfo]:
        with self.open() as models:
            return models.models().models


@dataclass(frozen=True)
class Run:
    task: RowTask
    options: dict[str, Any]
    batch_size: int
    encoding: str | None
    inputs: list[str]  # as they were given
    paths: dict[Path, Partitions]
    table: Table
    reads_files: bool  # each input cell is a path
    output: str

    @property
    def output_file(self) -> Path:
        return Path(self.output, _IN_FOLDER) if is_folder(self.output) else Path(self.output)

    @property
    def format(self) -> str:
        return rows.format_of(self.output_file.name) or ""

    @property
    def notes(self) -> list[str]:
        return [*sorted(self.table.notes), *renamings(self.table.columns)]

    def batches(self, start: int) -> Iterator[list[Input]]:
        """From that row on."""
        read = files.reader(self.task.takes_file, self.encoding) if self.reads_files else None
        rest = islice(self.table.rows(self.task.columns.values()), start, None)
        return self.task.batches((self.task.input(row, read) for row in rest), self.batch_size)


@contextmanager
def planned(
    name: str,
    options: dict[str, Any],
    column: str | None,
    inputs: list[str],
    output: str,
    encoding: str | None,
    batch_size: int,
) -> Iterator[Run]:
    """Raises InvalidRequest."""
    task = RowTask(name, options, column)
    with ExitStack() as stack:
        table: Table
        paths = {path: files.partitions(path, each) for each in inputs for path in _expanded(each, task, stack)}
        if lists_files := not column and files.are_inputs(paths, task.takes_file, task.takes_text):
            task = RowTask(name, options, files.FILE_COLUMN)
            task.bind((table := files.FileList(list(paths))).columns)
        else:
            table = _table(paths, task, encoding)
        reads_files = lists_files or task.takes_file
        run = Run(task, options, batch_size, encoding, inputs, paths, table, reads_files, output)
        _check_output(run)
        yield run


def is_folder(output: str) -> bool:
    return output.endswith("/") or Path(output).is_dir()


def _expanded(given: str, task: RowTask, stack: ExitStack) -> list[Path]:
    path = Path(given)
    if given == "-" or (path.exists() and not path.is_file() and not path.is_dir()):  # rows are read more than once
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer if given == "-" else stack.enter_context(path.open("rb")), file)
        return [copy]
    if path.is_file():
        return [path]
    pattern = os.path.join(glob.escape(given), "**") if path.is_dir() else os.path.expanduser(given)  # noqa: PTH111, PTH118
    found = sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))  # noqa: PTH207
    if path.is_dir() and not task.takes_file:  # a dataset's folder also has files such as _SUCCESS
        found = [each for each in found if rows.format_of(each.name)] or found
    if not found:
        raise InvalidRequest(f"There is no file {'in ' * path.is_dir()}{given}.")
    return found


def _table(paths: dict[Path, Partitions], task: RowTask, encoding: str | None) -> Table:
    parts, wanted = {}, list(task.columns.values())
    for path, partitions in paths.items():
        try:
            parts[path] = part = rows.open_table(path, wanted, encoding, partitions=partitions)
            for name in wanted if part.columns or part.count else ():
                part.find(name)
        except InvalidRequest as error:
            raise InvalidRequest(f"{path}: {error}" if len(paths) > 1 else str(error)) from None
    table = files.Concatenated(parts) if len(paths) > 1 else part
    if table.columns:
        task.bind(table.columns)
    return table


def _check_output(run: Run) -> None:
    if not run.format:
        raise InvalidRequest("End --output in .jsonl, .csv, .tsv or .parquet, or in / for a folder of Parquet files.")
    if run.format == "parquet":
        parquet.arrow()
    file = run.output_file
    is_inside = any(Path(each).resolve() in file.resolve().parents for each in run.inputs)
    if is_inside or (file.exists() and any(map(file.samefile, run.paths))):
        raise InvalidRequest(f"The output {run.output} would overwrite the input, or become part of it; name another.")
    if not is_folder(run.output) and not file.parent.is_dir():
        raise InvalidRequest(f"Cannot write {run.output}: create the folder {file.parent} first.")
