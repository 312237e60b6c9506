"""Which of the server's workers are busy, so that one that works alone can use the idle cores."""

from seqserve.contracts.messages import Work
from seqserve.scheduler.process import Worker


class Activity:
    def __init__(self) -> None:
        self._busy: set[Worker] = set()
        self._told: Worker | None = None  # the busy worker that believes itself alone

    def note(self, worker: Worker, is_busy: bool) -> None:
        if is_busy:
            self._busy.add(worker)
        else:
            self._busy.discard(worker)
            self._told = None if self._told is worker else self._told

    def send(self, worker: Worker, work: Work) -> None:
        work.alone = self._alone() is worker
        if work.alone or self._told is worker:
            self._told = worker if work.alone else None
        worker.send(work)

    def announce(self) -> None:
        """Tell the workers whose situation has changed since their last message."""
        if (alone := self._alone()) is not self._told:
            for worker in filter(None, (self._told, alone)):
                self.send(worker, Work())

    def _alone(self) -> Worker | None:
        if len(self._busy) != 1:
            return None
        [worker] = self._busy
        return worker if worker.has_spare_threads else None
