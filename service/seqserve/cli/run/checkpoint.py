"""What a run has done so far, in two hidden files beside its output: a record of the run, and a journal of results."""

import fcntl
import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel

from seqserve.cli.run.plan import Run
from seqserve.cli.run.record import Record, options_of
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.rows import output
from seqserve.store import journal
from seqserve.store.jobs import replacing
from seqserve.store.journal import Batch


class Finished(BaseModel):
    output: tuple[int, int]  # its size and time
    models: list[str]
    rows: int
    flagged: int
    failed: int


class _Record(Record):
    finished: Finished | None = None


class Checkpoint:
    def __init__(self, run: Run, record_file: BinaryIO, restart: bool) -> None:
        """Raises InvalidRequest if the rows so far are of another input or other options."""
        self._run, self._record_file, self._output = run, record_file, run.output_file.resolve()
        self._path = _beside(self._output, "rows")
        self._inputs = list(map(_stamp, run.paths))
        self._record = _Record(input=_digest(run), options=options_of(run.task, run.options, run.encoding))
        self.finished: Finished | None = None  # if the output is that of this very run
        earlier = None
        with suppress(ValueError):
            earlier = None if restart else _Record.model_validate_json(record_file.read())
        is_same = earlier and earlier.is_like(self._record)
        if earlier and earlier.finished:
            self.finished = earlier.finished if is_same and earlier.finished.output == _stamp(self._output) else None
        elif earlier and not is_same and next(self.batches(), None):
            raise earlier.changed(self._record, run.output)
        if not earlier or earlier.finished or not is_same:
            self._path.unlink(missing_ok=True)

    def batches(self) -> Iterator[Batch]:
        return journal.read([self._path])

    @contextmanager
    def appending(self) -> Iterator[BinaryIO]:
        self._save()
        self._path.touch()
        with self._path.open("r+b") as file:  # drop what a crash has torn
            end = 0
            for _ in journal.whole_batches(file):
                end = file.tell()
            file.truncate(end)
        with self._path.open("ab", buffering=0) as file:
            yield file

    def write_output(self) -> None:
        """It appears whole or not at all."""
        if self._inputs != list(map(_stamp, self._run.paths)) and self._record.input != _digest(self._run):
            raise InvalidRequest("The input has changed during the run. Put it back, or begin again with --restart.")
        for leftover in self._output.parent.glob(glob.escape(f".{self._output.name}-") + "[0-9a-f]" * 16):
            leftover.unlink()
        with replacing(self._output) as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), self._output.stat().st_mode & 0o777)
            output.write(
                file,
                self._run.format,
                self._run.table,
                lambda: (row for each in self.batches() for row in each.results),
            )

    def finish(self, models: list[str], rows: int, flagged: int, failed: int) -> None:
        self._record.finished = Finished(
            output=_stamp(self._output), models=models, rows=rows, flagged=flagged, failed=failed
        )
        self._save()
        self._path.unlink(missing_ok=True)

    def _save(self) -> None:
        """In place, since the lock is on this file. A record that stays the same is never empty meanwhile."""
        self._record_file.seek(0)
        self._record_file.write(self._record.model_dump_json().encode())
        self._record_file.truncate()
        self._record_file.flush()


@contextmanager
def checkpoint(run: Run, restart: bool) -> Iterator[Checkpoint]:
    """Only one run at a time writes an output. An OSError becomes Unavailable."""
    try:
        run.output_file.parent.mkdir(parents=True, exist_ok=True)
        (path := _beside(run.output_file.resolve(), "run")).touch()
        with path.open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InvalidRequest(f"Another run is writing {run.output}; wait for it, or end it.") from None
            try:
                yield Checkpoint(run, file, restart)
            finally:
                if not path.stat().st_size:
                    path.unlink()
    except OSError as error:
        raise Unavailable(f"Cannot write {run.output}: {error.strerror}. Mend that, and run this again.") from None


def _beside(output: Path, suffix: str) -> Path:
    return output.with_name(f".{output.name}.{suffix}")


def _stamp(path: Path) -> tuple[int, int]:
    with suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return -1, -1


def _digest(run: Run) -> str:
    whole = hashlib.sha256()
    for path, partitions in run.paths.items():
        with suppress(OSError), path.open("rb") as file:  # a file that cannot be read is its row's error
            whole.update(hashlib.file_digest(file, "sha256").digest())
        whole.update(os.fsencode(path) if run.reads_files and run.inputs != ["-"] else b"")
        whole.update(ascii(partitions).encode() if partitions else b"")
    return whole.hexdigest()
