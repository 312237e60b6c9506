"""One version's bounded queue, in which requests take turns."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.contracts.messages import Answer, Job, PredictJob, Tokens
from seqserve.errors import Overloaded, SeqserveError, Unavailable
from seqserve.telemetry.metrics import VersionMetrics

_LARGE_REQUESTS = 32  # as many large requests fill the queue


class VersionLost(Unavailable):
    """A version stopped before its requests had finished."""


class Receiver(Protocol):
    """The request that a ticket belongs to."""

    def started(self, ticket: "Ticket", step_seconds: float) -> None: ...

    def receive(self, task: "Task", event: Tokens | Answer) -> None: ...

    def fail(self, error: SeqserveError) -> None: ...


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place in a queue."""

    receiver: Receiver
    queue: "Queue"
    places: int = 0
    waiting: deque["Task"] = field(default_factory=deque)
    running: dict[int, "Task"] = field(default_factory=dict)  # by job id; those that have left the queue
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(eq=False, slots=True)
class Task:
    """A job, and what the server must know to run it again."""

    job: Job
    ticket: Ticket
    strikes: int = 0  # from workers that died while they held it
    sent: list[int] = field(default_factory=list)  # tokens that the client has been given
    heard: int = 0  # how many tokens its present run has streamed


def source_length(job: Job) -> int:
    return 0 if isinstance(job, PredictJob) else len(job.source)


class Queue:
    """A request takes one place for each waiting job, up to a window, so any one request fits an empty queue."""

    def __init__(
        self, limit: int, metrics: VersionMetrics, wake: Callable[[], None], withdraw: Callable[[Iterable[int]], None]
    ) -> None:
        self.metrics = metrics
        self.window = max(1, limit // _LARGE_REQUESTS)
        self.depth = 0
        self._limit = limit
        self._wake = wake
        self._withdraw = withdraw
        self._tickets: set[Ticket] = set()
        self._turns: dict[Ticket, None] = {}  # those with waiting jobs, in order
        self._newcomers: dict[Ticket, None] = {}  # the same for those that have yet to get a turn
        self._newcomer_is_next = True
        self._users = 0
        self._unused = asyncio.Event()
        self._closed: str | None = None

    def lend(self) -> None:
        """Keep the version's workers until `give_back`."""
        self._users += 1

    def give_back(self) -> None:
        self._users -= 1
        if not self._users:
            self._unused.set()

    async def unused(self) -> None:
        while self._users:
            self._unused.clear()
            await self._unused.wait()

    def enter(self, receiver: Receiver, places: int) -> Ticket:
        """Reserve places for a request that is still being prepared."""
        if self._closed:
            raise VersionLost(self._closed)
        if self.depth >= self._limit:
            raise Overloaded(f"The model's queue is full, with {self.depth} segments; try again in a moment.")
        ticket = Ticket(receiver, self)
        self._tickets.add(ticket)
        self._resize(ticket, places)
        return ticket

    def put(self, ticket: Ticket, jobs: Iterable[Job]) -> None:
        ticket.waiting.extend(Task(job, ticket) for job in jobs)
        self._resize(ticket, max(ticket.places, min(self.window, len(ticket.waiting))))
        if ticket.waiting and ticket not in self._turns:
            (self._turns if ticket.running else self._newcomers)[ticket] = None
            self._wake()

    def put_back(self, task: Task) -> None:
        """Return a job to the front, after its worker has died."""
        ticket = task.ticket
        del ticket.running[task.job.id]
        ticket.waiting.appendleft(task)
        self._turns.pop(ticket, None)
        self._newcomers = {ticket: None} | self._newcomers
        self._resize(ticket, max(ticket.places, 1))

    def take(self, newcomers_only: bool = False) -> Task | None:
        """The next job. Every other turn is a newcomer's, so that neither kind of request starves the other."""
        is_due = self._newcomers and (newcomers_only or self._newcomer_is_next or not self._turns)
        if not is_due and (newcomers_only or not self._turns):
            return None
        self._newcomer_is_next = not is_due
        line = self._newcomers if is_due else self._turns
        ticket = next(iter(line))
        del line[ticket]
        task = ticket.waiting.popleft()
        ticket.running[task.job.id] = task
        if ticket.waiting:
            self._turns[ticket] = None
        self._resize(ticket, min(ticket.places, len(ticket.waiting)))
        return task

    def leave(self, ticket: Ticket) -> None:
        """Forget a request, and cancel the jobs that it has in workers."""
        self._tickets.discard(ticket)
        self._turns.pop(ticket, None)
        self._newcomers.pop(ticket, None)
        self._resize(ticket, 0)
        ticket.waiting.clear()
        if ticket.running:
            self._withdraw(ticket.running)
            ticket.running.clear()

    def close(self, reason: str) -> None:
        """Fail every request, now and from now on."""
        self._closed = reason
        for ticket in list(self._tickets):
            ticket.receiver.fail(VersionLost(reason))

    def _resize(self, ticket: Ticket, places: int) -> None:
        self.depth += places - ticket.places
        ticket.places = places
