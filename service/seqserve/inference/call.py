"""One request's life: its deadline, the work that prepares it, and its leases, of which it holds one at a time."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import NamedTuple, Self, TypeVar, TypeVarTuple

from seqserve.contracts.backend import Backend, LeaseRequest
from seqserve.contracts.context import RequestContext
from seqserve.contracts.schema import ModelRequest, Usage
from seqserve.contracts.settings import Settings
from seqserve.errors import DeadlineExceeded, Internal, InvalidRequest, SeqserveError
from seqserve.inference.catalog import Catalog
from seqserve.inference.model import GeneratingListing, GeneratingModel, Listing
from seqserve.inference.run import Run, Signal
from seqserve.inference.threads import Threads
from seqserve.telemetry import logs
from seqserve.telemetry.observer import CallObserver

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_INLINE_SEGMENTS = 8  # up to here, preparing a request costs less than handing it to a thread and back
_MAX_INTERACTIVE_SEGMENTS = 24
_LONGEST_TIMER = 1e6  # seconds; the loop's timers overflow

caller = ContextVar("caller", default=0)  # set by a protocol; queues and threads are shared among callers


class Size(NamedTuple):
    """A request's rough size. One that is not divisible cannot be fed to a queue a window at a time."""

    segments: int
    divisible: bool = True


class Call:
    """A context manager. Leaving it cancels what is unanswered, and turns an unexpected exception into Internal."""

    def __init__(self, calls: "Calls", method: str, request: ModelRequest) -> None:
        self.settings = calls.settings
        self.catalog = calls.catalog
        self.observer = CallObserver(method)
        self.usage = Usage(input_tokens=0, output_tokens=0)
        self.size = Size(1)  # a task that may be larger sets it first
        self.is_long = False  # such calls share one thread, so that the others never queue behind them
        self.outcome: str | None = None  # of a stream, whose reader may swallow it
        self._calls = calls
        self._method = method
        self._request = request
        self._signal = Signal()
        self._run: Run | None = None
        self._versions: dict[str, str] = {}  # by model, so that all of a request goes to one version
        self._error: SeqserveError | None = None  # which no second attempt escapes
        self._leasing: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._calls.active.add(self)
        if (timeout := self._request.timeout) is not None:
            self._timer = asyncio.get_running_loop().call_later(min(timeout, _LONGEST_TIMER), self._expire)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._calls.active.discard(self)
        if self._timer:
            self._timer.cancel()
        self.release()
        self.observer.ended(self.outcome or code(error), self.usage.input_tokens, self.usage.output_tokens)
        if isinstance(error, Exception) and not self.outcome and not isinstance(error, SeqserveError):
            raise internal(error) from None

    async def lease(self, model: Listing) -> Run:
        """Take a place in a model's queue, and give up the last. Do it before any heavy work.

        It waits for a model that loads on demand. The version may be another than the listing's. Raises Overloaded.
        """
        if self._run and self._run.version.model == model.name:
            return self._run
        self.release()
        request, is_first = self._request, not self._versions
        listed = self.catalog.snapshot.models.get(model.name)
        is_cold = not listed or not any(each.state == "ready" for each in listed.versions.values())
        self.observer.routed(model.name, model.version, is_cold)
        priority = request.priority or ("batch" if self.size.segments > _MAX_INTERACTIVE_SEGMENTS else "interactive")
        context = RequestContext(client=str(caller.get()), priority=priority, deadline=request.timeout)
        asked = LeaseRequest(
            model.name,
            self._versions.get(model.name, request.version),
            *self.size,
            is_admitted=not is_first,
            is_seeded=getattr(request, "seed", None) is not None,
            context=context,
        )
        run = Run(
            self._signal, self.observer, self.usage, getattr(request, "stream", False), "translate" in self._method
        )
        run.context = context
        if self._error:
            raise self._error
        self._leasing = task = asyncio.current_task()
        try:
            run.attach(await self._calls.backend.lease(asked, run))
        except asyncio.CancelledError:
            if task and self._leasing is None and not task.uncancel() and self._error:  # by `fail`
                raise self._error from None
            raise
        finally:
            self._leasing = None
        self._run, self._versions[model.name] = run, run.version.version
        self.observer.leased(model.name, run.version.version, is_first)
        return run

    async def lease_generating(self, model: GeneratingListing) -> tuple[Run, GeneratingModel]:
        """The same, with the leased version's tokenizer."""
        run = await self.lease(model)
        if not run.version.manifest:
            raise InvalidRequest(f"Version {run.version.version} of {model.name!r} takes tensors, not text.")
        return run, await self.catalog.open(run.version)

    def release(self) -> None:
        """Give up the lease, so that its model may make room."""
        if self._run:
            self._run.close()
            self._run = None
        self._signal.error = self._error

    async def compute(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Do work that grows with the request: here if that is small, and otherwise in a thread."""
        if self.size.segments <= (_INLINE_SEGMENTS if self.size.divisible else 1):
            return function(*arguments)
        future = asyncio.create_task(self._calls.threads.run(caller.get(), self.is_long, lambda: function(*arguments)))
        future.add_done_callback(lambda _: self._signal.wake())
        try:
            while not future.done():
                await self._signal.wait()
        finally:
            future.cancel()
        return future.result()

    def start_over(self) -> None:
        """Forget the versions in use and their answers, but not the deadline."""
        self.release()
        self._versions.clear()
        self.usage.input_tokens = self.usage.output_tokens = 0

    def fail(self, error: SeqserveError) -> None:
        """End the request with this error, and free its slots at once."""
        self._error = self._error or error
        self._signal.fail(error)
        if self._run:
            self._run.close()
        if task := self._leasing:
            self._leasing = None
            task.cancel()

    def _expire(self) -> None:
        self.fail(
            DeadlineExceeded(f"The request took over {self._request.timeout:g} s; raise its timeout or send less.")
        )


class Calls:
    """Every unfinished call."""

    def __init__(self, settings: Settings, backend: Backend, catalog: Catalog) -> None:
        self.settings, self.backend, self.catalog = settings, backend, catalog
        self.active: set[Call] = set()
        self.threads = Threads()

    def open(self, method: str, request: ModelRequest) -> Call:
        return Call(self, method, request)

    def fail_all(self, error: SeqserveError) -> None:
        for call in self.active:
            call.fail(error)


def code(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, SeqserveError):
        return error.code
    return "internal" if isinstance(error, Exception) else "cancelled"


def internal(error: BaseException) -> Internal:
    logs.log("error", "request failed", **logs.origin(error))
    return Internal("The server failed on this request; its log has the cause, under the request's id.")
