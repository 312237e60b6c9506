"""A worker that has done its imports before any model needs it, which nearly halves a small model's cold start."""

from contextlib import suppress

from seqserve.scheduler.launch import PACKER, USUAL
from seqserve.scheduler.process import Killed, Worker


class Standby:
    def __init__(self, process_ids: set[int]) -> None:
        """While it waits, the worker is among `process_ids`."""
        self._process_ids = process_ids
        self._worker: Worker | None = None

    def take(self, runtime: str, threads: int) -> Worker:
        """That worker if it fits, and otherwise a new one. Raises Killed."""
        if (runtime, threads) != USUAL or not (worker := self._worker) or not worker.is_running:
            return Worker(runtime, threads)
        self._worker = None
        self._process_ids.discard(worker.pid)
        self._start()
        return worker

    async def keep(self, is_needed: bool) -> None:
        if (worker := self._worker) and not (is_needed and worker.is_running):
            self._worker = None
            self._process_ids.discard(worker.pid)
            await worker.stop()
        if is_needed and not self._worker:
            self._start()

    def _start(self) -> None:
        with suppress(Killed):
            self._worker = Worker(*USUAL, PACKER)  # one with torch would cost too much memory
            self._process_ids.add(self._worker.pid)
