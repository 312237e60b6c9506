"""One version's bounded queue, in which requests take turns."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from seqserve.contracts.backend import LeaseRequest, Receiver, VersionLost, VersionSnapshot
from seqserve.contracts.messages import GenerateJob, Job, PredictJob
from seqserve.errors import DeadlineExceeded, Overloaded, SeqserveError
from seqserve.scheduler.shares import Shares

_LARGE_REQUESTS = 32  # as many large requests fill the queue
_FEW_JOBS = 8
_rows = attrgetter("rows")


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place in a queue, which is its `Lease`."""

    queue: "Queue"
    version: VersionSnapshot
    receiver: Receiver
    caller: int
    has_deadline: bool
    progressed: float
    is_early: bool  # it came before another caller's crowd
    has_started: bool = False
    is_bulk: bool = False
    places: int = 0
    waiting: deque["QueuedJob"] = field(default_factory=deque)
    running: dict[int, "QueuedJob"] = field(default_factory=dict)  # by job id; those that have left the queue
    rows: int = 0  # of those

    @property
    def is_patient(self) -> bool:
        """Whether its next job came marked as bulk, and so asks for no favour."""
        return isinstance(job := self.waiting[0].job, GenerateJob) and job.bulk

    @property
    def is_in_flood(self) -> bool:
        """Whether more rows for it would only make its own caller's batches larger."""
        is_flooding = self.queue.shares.is_flooding(self.caller) and not self.is_favoured
        return is_flooding and not isinstance(self.waiting[0].job, PredictJob)  # those only wait in the worker

    @property
    def is_favoured(self) -> bool:
        return self.queue.shares.is_favoured(self.caller)

    def submit(self, jobs: Sequence[Job]) -> None:
        self.queue.put(self, jobs)

    def cancel(self, job_ids: Collection[int]) -> None:
        self.queue.cancel(self, job_ids)

    def close(self) -> None:
        self.queue.leave(self)

    def release(self, job_id: int) -> bool:
        """Note that a job runs no longer, and say whether it did."""
        if task := self.running.pop(job_id, None):
            self.rows -= task.job.rows
        return task is not None

    def start(self, step_seconds: float) -> None:
        if not self.has_started:
            self.has_started = True
            self.receiver.started(step_seconds)

    def fail(self, error: SeqserveError) -> None:
        self.close()
        self.receiver.fail(error)


@dataclass(eq=False, slots=True)
class QueuedJob:
    """A job, and what the server must know to run it again."""

    job: Job
    ticket: Ticket
    strikes: int = 0  # from workers that died while they held it
    is_extra: bool = False  # its worker took it although it was full
    is_favoured: bool = False  # when its worker took it
    sent: list[int] = field(default_factory=list)  # tokens that the client has been given
    streamed: int = 0  # how many tokens its present run has streamed


def source_length(job: Job) -> int:
    return 0 if isinstance(job, PredictJob) else len(job.source)


class Queue:
    """A request takes one place for each waiting job, up to a window, so any one request fits an empty queue."""

    def __init__(self, limit: int, wake: Callable[[], None], withdraw: Callable[[Iterable[int]], None]) -> None:
        self.depth = 0
        self.last_used = time.monotonic()
        self.limit = limit
        self.shares = Shares()
        self._wake = wake
        self._withdraw = withdraw
        self._tickets: set[Ticket] = set()
        self._turns: dict[Ticket, None] = {}  # those with waiting jobs, in order
        self._newcomers: dict[Ticket, None] = {}  # the same for those that have yet to get a turn
        self._favoured: dict[Ticket, None] = {}  # the same for those beside another caller's crowd
        self._lines = [self._favoured, self._newcomers, self._turns]  # the one whose turn is next is first
        self._unused = asyncio.Event()
        self._closed: str | None = None

    @property
    def window(self) -> int:
        return max(1, self.limit // _LARGE_REQUESTS)

    @property
    def is_used(self) -> bool:
        return bool(self._tickets)

    async def unused(self) -> None:
        while self._tickets:
            self._unused.clear()
            await self._unused.wait()

    def enter(self, request: LeaseRequest, version: VersionSnapshot, receiver: Receiver) -> Ticket:
        """Reserve places for a request that is still being prepared."""
        if self._closed:
            raise VersionLost(self._closed)
        if not (request.is_admitted or self.shares.has_room(request.caller, self.depth, self.limit)):
            raise Overloaded(f"The model's queue is full, with {self.depth} segments; try again in a moment.")
        is_early = not self.shares.is_favoured(request.caller)
        ticket = Ticket(self, version, receiver, request.caller, request.has_deadline, time.monotonic(), is_early)
        self._tickets.add(ticket)
        self.shares.add(ticket.caller, requests=1, early=is_early)
        self._resize(ticket, min(request.segments, self.window) if request.divisible else request.segments)
        return ticket

    def put(self, ticket: Ticket, jobs: Iterable[Job]) -> None:
        if ticket not in self._tickets:
            return
        ticket.waiting.extend(QueuedJob(job, ticket) for job in jobs)
        ticket.is_bulk |= len(ticket.waiting) > _FEW_JOBS
        places = max(ticket.places, min(self.window, len(ticket.waiting)))
        self._resize(ticket, places if ticket.waiting else 0)  # none where the result cache had every answer
        if ticket.waiting and not any(ticket in line for line in self._lines):
            self._line_up(ticket, is_new=not ticket.running and not ticket.is_patient)
            self._wake()

    def put_back(self, task: QueuedJob) -> None:
        """Return a job to the front, after its worker has died."""
        ticket = task.ticket
        ticket.release(task.job.id)
        ticket.waiting.appendleft(task)
        self._leave_lines(ticket)
        later = self._newcomers.copy()
        self._newcomers.clear()
        self._newcomers |= {ticket: None} | later
        self._resize(ticket, max(ticket.places, 1))

    def take(self, is_eligible: Callable[[Ticket], bool] | None = None) -> QueuedJob | None:
        """The next job. The lines take turns. Newcomers go in order, and of the rest the one with the fewest rows."""
        for line in self._lines:
            candidates = filter(is_eligible, islice(line, _LARGE_REQUESTS))
            ticket = next(candidates, None) if line is self._newcomers else min(candidates, key=_rows, default=None)
            if ticket:
                break
        else:
            return None
        self._lines.sort(key=lambda each: each is line)
        del line[ticket]
        task = ticket.waiting.popleft()
        ticket.running[task.job.id] = task
        ticket.rows += task.job.rows
        if isinstance(task.job, GenerateJob):
            task.job.bulk |= ticket.is_bulk or self.shares.would_swamp(ticket.caller)
            task.job.favoured = ticket.is_favoured
        if ticket.waiting:
            self._line_up(ticket, is_new=False)
        self._resize(ticket, min(ticket.places, len(ticket.waiting)))
        return task

    def cancel(self, ticket: Ticket, job_ids: Collection[int]) -> None:
        if running := [job_id for job_id in job_ids if ticket.release(job_id)]:
            self._withdraw(running)
        if len(running) < len(job_ids) and ticket.waiting:
            cancelled = set(job_ids)
            ticket.waiting = deque(task for task in ticket.waiting if task.job.id not in cancelled)
            self._resize(ticket, min(ticket.places, len(ticket.waiting)))
        if not ticket.waiting:
            self._leave_lines(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Forget a request, and cancel the jobs that it has in workers."""
        ticket.waiting.clear()
        self.cancel(ticket, list(ticket.running))
        self._resize(ticket, 0)
        if ticket in self._tickets:
            self._tickets.remove(ticket)
            self.shares.add(ticket.caller, requests=-1, early=-ticket.is_early)
        self.last_used = time.monotonic()
        if not self._tickets:
            self._unused.set()

    def fail_stalled(self, now: float, patience: float) -> None:
        """A job in a worker counts as progress, since the worker is watched."""
        for ticket in list(self._tickets):
            if ticket.running or not ticket.waiting:
                ticket.progressed = now
            elif not ticket.has_deadline and now - ticket.progressed > patience:
                advice = "try again, or set a timeout"
                ticket.fail(DeadlineExceeded(f"The request made no progress for {patience:g} s; {advice}."))

    def close(self, reason: str) -> None:
        """Fail every request, now and from now on."""
        self._closed = reason
        for ticket in list(self._tickets):
            ticket.fail(VersionLost(reason))

    def _line_up(self, ticket: Ticket, is_new: bool) -> None:
        (self._favoured if ticket.is_favoured else self._newcomers if is_new else self._turns)[ticket] = None

    def _leave_lines(self, ticket: Ticket) -> None:
        for line in self._lines:
            line.pop(ticket, None)

    def _resize(self, ticket: Ticket, places: int) -> None:
        self.shares.add(ticket.caller, places=places - ticket.places)
        self.depth += places - ticket.places
        ticket.places = places
