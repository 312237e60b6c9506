"""What the worker's loop needs from an engine."""

from typing import Protocol

from seqserve.contracts.messages import Job, Report

MIN_LOG_PROB = -1e9  # what an answer has where the true score is minus infinity, which JSON cannot carry


class Engine(Protocol):
    """Synchronous, so that a test can drive it. A job that fails gets a `Failed` answer and harms no other."""

    @property
    def capacity(self) -> int:
        """The rows of unanswered jobs that it wants to hold. It accepts more."""

    @property
    def busy(self) -> bool:
        """Whether any job is unanswered."""

    def add(self, job: Job) -> None: ...

    def cancel(self, job_id: int) -> None:
        """Forget a job, if it is still here."""

    def step(self, alone: bool = False) -> Report:
        """`alone` says that no other worker of the server is busy, so that idle cores may be borrowed."""
