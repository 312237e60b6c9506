"""How a run goes, on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from seqserve.errors import SeqserveError
from seqserve.rows import Row

_LINE_INTERVAL_S = 10


class Tally(NamedTuple):
    rows: int = 0
    flagged: int = 0
    failed: int = 0
    first_error: tuple[int, str] | None = None  # with its row's number among these

    @classmethod
    def of(cls, results: Sequence[Row]) -> "Tally":
        errors = [(number, each["error"]) for number, each in enumerate(results, 1) if each["error"] is not None]
        return cls(len(results), sum(bool(each["flags"]) for each in results), len(errors), min(errors, default=None))


class Report:
    def __init__(self) -> None:
        self.done = self.flagged = self.failed = 0
        self.total: int | None = None
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._first_error = ""
        self._started, self._earlier, self._printed = time.monotonic(), 0, time.monotonic()

    def tell(self, message: str) -> None:
        """It may quote a file, which must not reach the terminal as control codes."""
        self._console.print("".join(each if each.isprintable() else " " for each in message))

    def goes_on(self) -> None:
        self.tell(f"note: Going on after the {self.done:,} rows that are done.")

    def has_finished_before(self) -> None:
        self.tell("note: This run has finished before; --restart does it again.")

    @contextmanager
    def showing(self, total: int | None) -> Iterator[None]:
        """The rows that are counted by now were done by an earlier run."""
        self.total, self._started, self._earlier = total, time.monotonic(), self.done
        try:
            with self._bar:
                self._bar.add_task(self._line(), total=total, completed=self.done)
                yield
        except BaseException:
            if self.done:
                self.tell(f"{self._rows()} are kept; the same command goes on from there.")
            raise

    def count(self, tally: Tally, file: str | None = None) -> None:
        """The next rows of the output, or those of one `file` of it."""
        if tally.first_error and not self._first_error:
            row, error = tally.first_error
            self._first_error = f"row {row:,} of {file}: {error}" if file else f"row {self.done + row:,}: {error}"
        self.done += tally.rows
        self.flagged += tally.flagged
        self.failed += tally.failed
        self._show(self._line())

    def waits(self, error: SeqserveError) -> None:
        self._show(f"{self._line()}; waiting: {error}")

    def summarize(self, output: str) -> None:
        if self._first_error:
            self.tell(f"The first error, in {self._first_error}")
        self.tell(
            f"{self.done:,} row{'s' * (self.done != 1)} in {output}: {self.flagged:,} flagged, {self.failed:,} failed."
        )

    def _rows(self) -> str:
        return f"{self.done:,}{f' of {self.total:,}' if self.total else ''} rows"

    def _line(self) -> str:
        rate = (self.done - self._earlier) / max(time.monotonic() - self._started, 1e-3)
        left = f", {timedelta(seconds=round((self.total - self.done) / rate))} left" if self.total and rate else ""
        return f"{self._rows()}, {rate:,.1f} rows/s{left}"

    def _show(self, line: str) -> None:
        for task in self._bar.task_ids:
            self._bar.update(task, description=line, total=self.total, completed=self.done)
            if not self._console.is_terminal and time.monotonic() - self._printed > _LINE_INTERVAL_S:
                self._printed = time.monotonic()
                self.tell(line)
