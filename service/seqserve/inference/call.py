"""One request's life: its leases, its places in queues, its deadline, its answers and its metrics."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Self, TypeVar, TypeVarTuple

from seqserve import errors
from seqserve.contracts.messages import Answer, Failed, Generated, Job, Scored, Tokens
from seqserve.contracts.schema import ModelRequest, Usage
from seqserve.contracts.settings import Settings
from seqserve.errors import DeadlineExceeded, Internal, SeqserveError
from seqserve.inference.model import Model
from seqserve.scheduler.queue import Queue, Task, Ticket, source_length
from seqserve.telemetry import logs, metrics

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_INLINE_SEGMENTS = 8  # up to here, preparing a request costs less than handing it to a thread and back
_LONGEST_HOLD = 0.005  # seconds that one request's backlog of answers may keep the loop
_LONGEST_TIMER = 1e6  # seconds; the loop's timers overflow

_job_ids = itertools.count(1)
_threads = ThreadPoolExecutor(4, "prepare")


class Call:
    """A context manager. Leaving it cancels what is unanswered, and turns an unexpected exception into Internal."""

    def __init__(self, settings: Settings, method: str, timeout: float | None, streaming: bool, active: set["Call"]):
        self.settings = settings
        self._method = method
        self._timeout = timeout
        self._streaming = streaming
        self._active = active
        self._loop = asyncio.get_running_loop()
        self._began = self._submitted = self._progressed = time.monotonic()
        self._segments, self._divisible = 1, True
        self._held: Sequence[Model] = ()
        self._tickets: dict[Queue, Ticket] = {}
        self._events: deque[Tokens | Answer] = deque()
        self._unanswered = 0
        self._has_started = False
        self._outcome: str | None = None  # of a stream, whose reader may swallow it
        self._error: SeqserveError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._active.add(self)
        if self._timeout is not None:
            self._timer = self._loop.call_later(min(self._timeout, _LONGEST_TIMER), self._expire)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._active.discard(self)
        if self._timer:
            self._timer.cancel()
        queues = list(self._tickets) or [model.queue for model in self._held if len(self._held) == 1]
        code = self._outcome or _code(error)
        (queues[0].metrics if queues else metrics.UNROUTED).request(self._method, code, time.monotonic() - self._began)
        self._release()
        if error is not None and code == "internal" and not self._outcome and not isinstance(error, SeqserveError):
            raise _internal(error) from None

    @property
    def usage(self) -> Usage:
        tickets = self._tickets.values()
        return Usage(
            input_tokens=sum(ticket.input_tokens for ticket in tickets),
            output_tokens=sum(ticket.output_tokens for ticket in tickets),
        )

    def hold(self, models: Sequence[Model]) -> None:
        """Keep these versions loaded until the call ends."""
        self._held = models
        for model in models:
            model.queue.lend()

    def expect(self, segments: int, divisible: bool = True) -> None:
        """State the request's rough size. One that is not divisible cannot be fed to the queue a window at a time."""
        self._segments, self._divisible = segments, divisible

    def admit(self, model: Model) -> Ticket:
        """Take a place in the model's queue, or raise Overloaded. Do it before any heavy work."""
        if self._error:
            raise self._error
        if (queue := model.queue) not in self._tickets:
            places = min(self._segments, queue.window) if self._divisible else self._segments
            self._tickets[queue] = queue.enter(self, places)
        return self._tickets[queue]

    async def compute(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Do work that grows with the request: here if that is small, and otherwise in a thread."""
        if self._segments <= (_INLINE_SEGMENTS if self._divisible else 1):
            return function(*arguments)
        future = self._loop.run_in_executor(_threads, function, *arguments)
        future.add_done_callback(lambda _: self._wake())
        try:
            while not future.done():
                await self._wait()
        finally:
            future.cancel()
        return future.result()

    def submit(self, model: Model, jobs: Sequence[Job]) -> None:
        """Queue jobs, and give each its id. Unless the request streams, the longest go first, to end together."""
        ticket = self.admit(model)
        for job in jobs:
            job.id = next(_job_ids)
        if len(jobs) > 1 and not self._streaming:
            jobs = sorted(jobs, key=source_length, reverse=True)
        self._unanswered += len(jobs)
        self._submitted = time.monotonic()
        model.queue.put(ticket, jobs)

    async def events(self) -> AsyncIterator[Tokens | Answer]:
        """Streamed tokens and answers as they come, until every job has its answer. Raises for a job that failed."""
        resumed = time.monotonic()
        while self._unanswered:
            if self._error or not self._events:
                await self._wait()
                resumed = time.monotonic()
                continue
            event = self._events.popleft()
            self._unanswered -= not isinstance(event, Tokens)
            yield event
            if self._events and time.monotonic() - resumed > _LONGEST_HOLD:
                await asyncio.sleep(0)
                resumed = time.monotonic()

    async def answers(self) -> AsyncIterator[Generated]:
        async for event in self.events():
            if isinstance(event, Generated):
                yield event

    async def relay(self, events: AsyncIterator[T]) -> AsyncIterator[T]:
        """Pass a stream on, and note how it ends."""
        self._outcome = "cancelled"
        try:
            async for event in events:
                if not self._unanswered:
                    self._outcome = "ok"
                yield event
        except Exception as error:
            self._outcome = _code(error)
            raise error if isinstance(error, SeqserveError) else _internal(error) from None

    def start_over(self) -> None:
        """Forget the versions in use and their answers, but not the deadline."""
        self._release()
        self._events.clear()
        self._unanswered, self._error = 0, None

    def started(self, ticket: Ticket, step_seconds: float) -> None:
        if not self._has_started:
            self._has_started, now = True, time.monotonic()
            ticket.queue.metrics.queue_duration.observe(max(now - step_seconds - self._submitted, 0))
            if self._method in ("translate", "generate"):
                ticket.queue.metrics.time_to_first_token.observe(now - self._began)

    def receive(self, task: Task, event: Tokens | Answer) -> None:
        if isinstance(event, Failed):
            return self.fail(errors.from_code(event.code, event.message))
        if isinstance(event, Generated):
            task.ticket.output_tokens += sum(len(each.tokens) for each in event.hypotheses)
        if isinstance(event, Generated | Scored):
            task.ticket.input_tokens += source_length(task.job)
        self._progressed = time.monotonic()
        self._events.append(event)
        return self._wake()

    def fail(self, error: SeqserveError) -> None:
        """End the request with this error, and free its slots at once."""
        self._error = self._error or error
        for ticket in self._tickets.values():
            ticket.queue.leave(ticket)
        self._wake()

    def check_progress(self, now: float) -> None:
        """A job in a worker counts as progress, since the worker is watched."""
        tickets = self._tickets.values()
        if any(ticket.running for ticket in tickets) or not any(ticket.waiting for ticket in tickets):
            self._progressed = now
        elif self._timeout is None and now - self._progressed > self.settings.stall_timeout:
            waited = f"{self.settings.stall_timeout:g} s"
            self.fail(DeadlineExceeded(f"The request made no progress for {waited}; try again, or set a timeout."))

    def _release(self) -> None:
        for ticket in self._tickets.values():
            ticket.queue.leave(ticket)
            ticket.queue.metrics.tokens(ticket.input_tokens, ticket.output_tokens)
        for model in self._held:
            model.queue.give_back()
        self._tickets, self._held = {}, ()

    def _expire(self) -> None:
        self.fail(DeadlineExceeded(f"The request took over {self._timeout:g} s; raise its timeout or send less."))

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Calls:
    """Every unfinished call. One timer watches them all, which costs less than one each."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._active: set[Call] = set()
        self._watch()

    def open(self, method: str, request: ModelRequest, streaming: bool = False) -> Call:
        return Call(self._settings, method, request.timeout, streaming, self._active)

    def fail_all(self, error: SeqserveError) -> None:
        for call in self._active:
            call.fail(error)

    def _watch(self) -> None:
        asyncio.get_running_loop().call_later(min(1, self._settings.stall_timeout / 4), self._watch)
        now = time.monotonic()
        for call in self._active:
            call.check_progress(now)


def _code(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, SeqserveError):
        return error.code
    return "internal" if isinstance(error, Exception) else "cancelled"


def _internal(error: BaseException) -> Internal:
    logs.log("error", "request failed", **logs.origin(error))
    return Internal("The server failed on this request; its log has the cause, under the request's id.")
