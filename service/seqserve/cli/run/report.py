"""How a run goes, on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from seqserve.errors import SeqserveError
from seqserve.rows import Row

_LINE_INTERVAL_S = 10


class Report:
    def __init__(self) -> None:
        self.done = self.flagged = self.failed = 0
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._total: int | None = None
        self._first_error = ""
        self._started, self._earlier, self._printed = time.monotonic(), 0, time.monotonic()

    def tell(self, message: str) -> None:
        """It may quote a file, which must not reach the terminal as control codes."""
        self._console.print("".join(each if each.isprintable() else " " for each in message))

    @contextmanager
    def showing(self, total: int | None) -> Iterator[None]:
        """The rows that are counted by now were done by an earlier run."""
        self._total, self._started, self._earlier = total, time.monotonic(), self.done
        with self._bar:
            self._bar.add_task(self._line(), total=total, completed=self.done)
            yield

    def count(self, results: Iterable[Row]) -> None:
        for result in results:
            self.done += 1
            self.flagged += bool(result["flags"])
            if result["error"] is not None:
                self.failed += 1
                self._first_error = self._first_error or f"row {self.done:,}: {result['error']}"
        self._show(self._line())

    def waits(self, error: SeqserveError) -> None:
        self._show(f"{self._line()}; waiting: {error}")

    def summarize(self, output: str) -> None:
        if self._first_error:
            self.tell(f"The first error, in {self._first_error}")
        self.tell(
            f"{self.done:,} row{'s' * (self.done != 1)} in {output}: {self.flagged:,} flagged, {self.failed:,} failed."
        )

    def _line(self) -> str:
        rate = (self.done - self._earlier) / max(time.monotonic() - self._started, 1e-3)
        line = f"{self.done:,}{f' of {self._total:,}' if self._total else ''} rows, {rate:,.1f} rows/s"
        return (
            f"{line}, {timedelta(seconds=round((self._total - self.done) / rate))} left"
            if self._total and rate
            else line
        )

    def _show(self, line: str) -> None:
        for task in self._bar.task_ids:
            self._bar.update(task, description=line, completed=self.done)
            if not self._console.is_terminal and time.monotonic() - self._printed > _LINE_INTERVAL_S:
                self._printed = time.monotonic()
                self.tell(line)
