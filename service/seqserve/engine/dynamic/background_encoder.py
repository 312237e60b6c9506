"""Encode a long batch-priority source on a low-priority thread, since an encoder pass cannot be interrupted."""

import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait

from seqserve.contracts.messages import GenerateJob, ScoreJob
from seqserve.engine.dynamic.pool import Encoded, SplitPool

_NICENESS = 10  # the thread gets about a tenth of a contended core
_POLL_INTERVAL_S = 0.02  # between checks for new jobs while a pass runs


class BackgroundEncoder:
    """Encodes one job's source at a time."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "background-encoder", _lower_priority)
        self._passes: dict[int, Future[Encoded]] = {}  # by job id

    @property
    def is_running(self) -> bool:
        return any(not each.done() for each in self._passes.values())

    def holds(self, job_id: int) -> bool:
        return job_id in self._passes

    def start(self, job: GenerateJob | ScoreJob, pool: SplitPool) -> None:
        self._passes = {job.id: self._thread.submit(pool.encode, [job.source])}

    def wait_briefly(self) -> None:
        wait(self._passes.values(), _POLL_INTERVAL_S)

    def take(self, job_id: int) -> Encoded | None:
        """The job's encoded source, or None if it was not started here. Raises the pass's error."""
        return self._passes.pop(job_id).result() if job_id in self._passes else None

    def forget(self, job_id: int) -> None:
        if running := self._passes.pop(job_id, None):
            running.cancel()


def _lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere it would lower the whole process's
        os.nice(_NICENESS)
