"""What a run reads and where it writes, settled before any model is loaded."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from seqserve import rows
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import RowTask
from seqserve.rows import Table, files, parquet

_IN_FOLDER = "rows.parquet"  # if the output is a folder


class Source(NamedTuple):
    """Of the models: a store, or else a server."""

    store: str | None
    url: str
    api_key: str | None


@dataclass(frozen=True)
class Run:
    task: RowTask
    options: dict[str, Any]
    column: str | None  # as the task was told it
    batch_size: int
    encoding: str | None
    inputs: list[str]  # as they were given
    paths: list[Path]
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
    def read(self) -> Callable[[str], Any] | None:
        return files.reader(self.task.takes_file, self.encoding) if self.reads_files else None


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
    if buckets := [each for each in (*inputs, output) if "://" in each]:
        raise InvalidRequest(f"Rows cannot be read from or written to {buckets[0]}; use files on this machine.")
    with ExitStack() as stack:
        table: Table
        paths = list(dict.fromkeys(path for each in inputs for path in _expanded(each, task, stack)))
        # Text files that are no tables are a row each.
        lists_files = not column and (task.takes_file or (task.takes_text and all(map(_is_prose, paths))))
        if lists_files:
            task = RowTask(name, options, column := files.FILE_COLUMN)
            task.bind((table := files.FileList(paths)).columns)
        else:
            table = _table(paths, task, encoding)
        reads_files = lists_files or task.takes_file
        run = Run(task, options, column, batch_size, encoding, inputs, paths, table, reads_files, output)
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


def _is_prose(path: Path) -> bool:
    return path.suffix.lower() in (".txt", ".md", ".html", ".htm", ".xml")


def _table(paths: list[Path], task: RowTask, encoding: str | None) -> Table:
    parts, wanted = {}, list(task.columns.values())
    for path in paths:
        try:
            parts[path] = part = rows.open_table(path, wanted, encoding)
            for name in wanted if part.columns or part.count else ():
                part.find(name)
        except InvalidRequest as error:
            raise InvalidRequest(f"{path}: {error}" if paths[1:] else str(error)) from None
    table = files.Concatenated(parts) if paths[1:] else parts[paths[0]]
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
