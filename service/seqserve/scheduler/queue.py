"""One version's bounded queue, in which tenants, their clients and their requests take turns."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from seqserve.admission.fair_queue import FairQueue
from seqserve.admission.shares import Shares
from seqserve.contracts.backend import LeaseRequest, Receiver, VersionLost, VersionSnapshot
from seqserve.contracts.context import RequestContext
from seqserve.contracts.messages import Job, PredictJob
from seqserve.errors import DeadlineExceeded, Overloaded, SeqserveError

_LARGE_REQUESTS = 32  # a request takes at most 1/32 of the places, so this many large ones fill the queue


class Ticket:
    """A request's place in a queue, which is its `Lease`."""

    has_started = False
    places = 0

    def __init__(self, queue: "Queue", version: VersionSnapshot, receiver: Receiver, context: RequestContext) -> None:
        self.queue, self.version, self.receiver, self.context = queue, version, receiver, context
        self.progressed = time.monotonic()
        self.waiting: deque[QueuedJob] = deque()
        self.running: dict[int, QueuedJob] = {}  # by job id; those that have left the queue

    def submit(self, jobs: Sequence[Job]) -> None:
        self.queue.put(self, jobs)

    def cancel(self, job_ids: Collection[int]) -> None:
        self.queue.cancel(self, job_ids)

    def close(self) -> None:
        self.queue.leave(self)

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
    sent: list[int] = field(default_factory=list)  # tokens that the client has been given
    streamed: int = 0  # how many tokens its present run has streamed


def source_length(job: Job) -> int:
    return 0 if isinstance(job, PredictJob) else len(job.source)


class Queue:
    """A request takes one place for each waiting job, up to a window, so any one request fits an empty queue."""

    def __init__(self, limit: int, wake: Callable[[], None], withdraw: Callable[[Iterable[int]], None]) -> None:
        self.last_used = time.monotonic()
        self.limit = limit
        self.ready = FairQueue[Ticket]()  # those with waiting jobs
        self._places = Shares()
        self._wake = wake
        self._withdraw = withdraw
        self._tickets: set[Ticket] = set()
        self._unused = asyncio.Event()
        self._closed: str | None = None

    @property
    def depth(self) -> int:
        return self._places.total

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
        if not (request.is_admitted or self._places.has_room(request.context, 1, self.limit)):
            raise Overloaded(f"The model's queue is full, with {self.depth} segments; try again in a moment.")
        self._tickets.add(ticket := Ticket(self, version, receiver, request.context))
        self._resize(ticket, self._windowed(request.segments) if request.divisible else request.segments)
        return ticket

    def put(self, ticket: Ticket, jobs: Iterable[Job]) -> None:
        if ticket not in self._tickets:
            return
        waiting, was_waiting = ticket.waiting, bool(ticket.waiting)
        for job in jobs:
            waiting.append(QueuedJob(job, ticket))
        if len(waiting) != ticket.places:  # it keeps none where the result cache had every answer
            self._resize(ticket, max(ticket.places, self._windowed(len(waiting))) if waiting else 0)
        if waiting and not was_waiting:
            self.ready.add(ticket, waiting[0].job.context)
            self._wake()

    def put_back(self, queued: QueuedJob) -> None:
        """Return a job to the front, after its worker has died."""
        ticket = queued.ticket
        del ticket.running[queued.job.id]
        ticket.waiting.appendleft(queued)
        self.ready.remove(ticket)
        self.ready.add(ticket, queued.job.context, first=True)
        self._resize(ticket, max(ticket.places, 1))

    def take(self, ticket: Ticket) -> QueuedJob:
        """The next job of a request from `ready`, which is charged for the job's rows."""
        queued = ticket.waiting.popleft()
        ticket.running[queued.job.id] = queued
        self.ready.charge(ticket, queued.job.rows)
        self._shrink(ticket)
        return queued

    def cancel(self, ticket: Ticket, job_ids: Collection[int]) -> None:
        if running := [job_id for job_id in job_ids if ticket.running.pop(job_id, None)]:
            self._withdraw(running)
        if len(running) < len(job_ids) and ticket.waiting:
            cancelled = set(job_ids)
            ticket.waiting = deque(each for each in ticket.waiting if each.job.id not in cancelled)
            self._shrink(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Forget a request, and cancel the jobs that it has in workers."""
        if ticket.waiting or ticket.places:
            ticket.waiting.clear()
            self._shrink(ticket)
        if ticket.running:
            self.cancel(ticket, list(ticket.running))
        self._tickets.discard(ticket)
        self.last_used = time.monotonic()
        if not self._tickets:
            self._unused.set()

    def fail_stalled(self, now: float, timeout: float) -> None:
        """A job in a worker counts as progress, since the worker is watched."""
        for ticket in list(self._tickets):
            if ticket.running or not ticket.waiting:
                ticket.progressed = now
            elif ticket.context.deadline is None and now - ticket.progressed > timeout:
                advice = "try again, or set a timeout"
                ticket.fail(DeadlineExceeded(f"The request made no progress for {timeout:g} s; {advice}."))

    def close(self, reason: str) -> None:
        """Fail every request, now and from now on."""
        self._closed = reason
        for ticket in list(self._tickets):
            ticket.fail(VersionLost(reason))

    def _windowed(self, jobs: int) -> int:
        return min(jobs, self.limit // _LARGE_REQUESTS or 1)

    def _shrink(self, ticket: Ticket) -> None:
        if len(ticket.waiting) < ticket.places:
            self._resize(ticket, len(ticket.waiting))
        if not ticket.waiting:
            self.ready.remove(ticket)

    def _resize(self, ticket: Ticket, places: int) -> None:
        self._places.add(ticket.context, places - ticket.places)
        ticket.places = places
