"""One request's life: its deadline, the work that prepares it, and its leases, of which it holds one at a time."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar, TypeVarTuple

from seqserve.admission.executor import Executor
from seqserve.admission.quotas import Quotas
from seqserve.admission.shares import Shares
from seqserve.admission.tenants import Tenants
from seqserve.contracts.backend import Backend, LeaseRequest
from seqserve.contracts.context import RequestContext
from seqserve.contracts.schema import ModelRequest
from seqserve.contracts.settings import Settings
from seqserve.errors import DeadlineExceeded, Internal, InvalidRequest, QuotaExceeded, SeqserveError
from seqserve.inference.catalog import Catalog
from seqserve.inference.memo import Memo, memo_lease
from seqserve.inference.model import GeneratingListing, GeneratingModel, Listing, ModelUse
from seqserve.inference.run import Run, Signal, TokenCounts
from seqserve.telemetry import logs
from seqserve.telemetry.observer import OVER_QUOTA, CallObserver

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Unless its priority is stated, a request is interactive if it is small, and so are its caller's small ones together.
MAX_INTERACTIVE_SEGMENTS, _MAX_CALLER_SEGMENTS = 24, 71
_MAX_INLINE_SEGMENTS = 8  # up to here, preparing a request costs less than handing it to a thread and back
_MAX_TIMER_S = 1e6  # the loop's timers overflow


class Size(NamedTuple):
    """A request's rough size, in sentences. One that is not divisible cannot be fed to a queue a window at a time."""

    segments: int
    divisible: bool = True


class Call:
    """A context manager. Leaving it cancels what is unanswered, and turns an unexpected exception into Internal."""

    merges_equal_jobs = False  # they then reach the workers once; a task sets it before its first lease
    outcome: str | None = None  # of a stream, whose reader may swallow it
    memo: Memo | None = None  # the answers of an earlier attempt at the request, and a place for this one's
    audio_seconds = 0.0  # that it has read, for its tenant's usage
    size = Size(0)  # see `resize`
    _counted = 0  # segments, among its caller's small requests
    _run: Run | None = None
    _error: SeqserveError | None = None  # which no second attempt escapes
    _leasing: asyncio.Task[object] | None = None
    _timer: asyncio.TimerHandle | None = None

    def __init__(
        self, calls: "Calls", observer: CallObserver, use: ModelUse, request: ModelRequest, context: RequestContext
    ) -> None:
        """The terms of the context's tenant hold for it, however it came. Raises Forbidden."""
        self.tenant = tenant = calls.tenants.get(context.tenant)
        self.settings, self.executor = calls.settings, calls.executor
        self.catalog = calls.catalog if tenant.models is None else calls.catalog.restricted(tenant.models)
        self.observer, self.context = observer, context
        self.tokens = TokenCounts()
        self._calls, self._use, self._request = calls, use, request
        self._priority = context.priority or request.priority
        if tenant.priority:
            self._priority = tenant.priority_of("batch" if context.is_batch else request.priority)
        self._deadline = context.deadline
        self._signal = Signal()
        self._versions: dict[str, str] = {}  # by model, so that all of a request goes to one version

    def __enter__(self) -> Self:
        self._calls.active.add(self)
        if self._request.timeout is not None or self._deadline is not None:
            now = time.monotonic()
            timeout = min(self._request.timeout or _MAX_TIMER_S, (self._deadline or now + _MAX_TIMER_S) - now)
            self._timer = asyncio.get_running_loop().call_later(max(timeout, 0), self._expire, timeout)
            self._deadline = now + timeout
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._calls.active.discard(self)
        self._calls.small_segments.add(self.context, -self._counted)
        if self._timer:
            self._timer.cancel()
        self.release()
        tokens = self.tokens
        if self.tenant.tokens_per_minute and tokens.input:
            self._calls.quotas.charge(self.tenant.name, tokens.input + tokens.output)
        self.observer.ended(self.outcome or code(error), tokens.input, tokens.output, self.audio_seconds)
        if isinstance(error, Exception) and not self.outcome and not isinstance(error, SeqserveError):
            raise internal(error) from None

    def resize(self, size: Size) -> None:
        """Say how large the request is, before any work and again if that changes. Its default priority follows."""
        context, small = self.context, self._calls.small_segments
        counted = size.segments if size.segments <= MAX_INTERACTIVE_SEGMENTS else 0
        small.add(context, counted - self._counted)
        self.size, self._counted = size, counted
        is_small = counted == size.segments and small.held(context) <= _MAX_CALLER_SEGMENTS
        priority = self._priority or ("interactive" if is_small else "batch")
        self.context = RequestContext(context.tenant, context.client, priority, self._deadline, self.tenant.weight)
        if self._run:
            self._run.context = self.context

    async def lease(self, model: Listing | None = None) -> Run:
        """Take a place in a model's queue, and give up the last. Do it before any heavy work. Raises Overloaded.

        By default the model is the request's, or the only one that fits the task. It may first have to load, and the
        version may be another than the listing's.
        """
        request, is_first = self._request, not self._versions
        model = model or self.catalog.choose(self._use, request.model, request.version)
        if self._run:
            if self._run.version.model == model.name:
                return self._run
            self.release()
        if self._error:
            raise self._error
        if not self.context.priority or not self.size.segments:
            self.resize(Size(self.size.segments or 1, self.size.divisible))
        self.observer.routed(model.name, model.version, self.catalog.is_cold)
        options = request.__dict__
        version = self._versions.get(model.name, request.version)
        asked = LeaseRequest(
            model.name, version, *self.size, not is_first, options.get("seed") is not None, self.context
        )
        streams = options.get("stream", False)
        run = Run(self._signal, self.observer, self.tokens, self.context, streams, self.merges_equal_jobs)
        self._leasing = task = asyncio.current_task()
        try:
            backend = self._calls.backend
            run.attach(await (memo_lease(backend, asked, run, self.memo) if self.memo else backend.lease(asked, run)))
        except asyncio.CancelledError:
            if task and self._leasing is None and not task.uncancel() and self._error:  # by `fail`
                raise self._error from None
            raise
        finally:
            self._leasing = None
        self._run, self._versions[model.name] = run, run.version.version
        self.observer.leased(model.name, run.version.version, is_first)
        return run

    async def lease_generating(self, model: GeneratingListing | None = None) -> tuple[Run, GeneratingModel]:
        """The same, with the leased version's tokenizer."""
        run = await self.lease(model)
        if not (version := run.version).manifest:
            raise InvalidRequest(f"Version {version.version} of {version.model!r} takes tensors, not text.")
        return run, await self.catalog.open(version)

    def release(self) -> None:
        """Give up the lease, so that its model may make room."""
        if self._run:
            self._run.close()
            self._run = None
        self._signal.error = self._error

    @property
    def is_inline(self) -> bool:
        """Whether it is so small that `compute` needs no thread."""
        return self.size.segments <= (_MAX_INLINE_SEGMENTS if self.size.divisible else 1)

    async def compute(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Do work that grows with the request: here if that is small, and otherwise in a thread."""
        return function(*arguments) if self.is_inline else await self.compute_in_thread(function, *arguments)

    async def compute_in_thread(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Do work that may be long even for a small request."""
        future = asyncio.create_task(self.executor.run(self.context, function, *arguments))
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
        self.tokens.input = self.tokens.output = 0

    def fail(self, error: SeqserveError) -> None:
        """End the request with this error, and free its slots at once."""
        self._error = self._error or error
        self._signal.fail(error)
        if self._run:
            self._run.close()
        if task := self._leasing:
            self._leasing = None
            task.cancel()

    def _expire(self, timeout: float) -> None:
        self.fail(DeadlineExceeded(f"The request took over {max(timeout, 0):.3g} s; raise its timeout or send less."))


class Calls:
    """Every unfinished call, and what they share."""

    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        catalog: Catalog,
        executor: Executor,
        tenants: Tenants,
        quotas: Quotas,
    ) -> None:
        self.tenants, self.quotas = tenants, quotas
        self.settings, self.backend, self.catalog, self.executor = settings, backend, catalog, executor
        self.active: set[Call] = set()
        self.small_segments = Shares()

    def fail_all(self, error: SeqserveError) -> None:
        for call in self.active:
            call.fail(error)


def code(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, SeqserveError):
        return OVER_QUOTA if isinstance(error, QuotaExceeded) else error.code
    return "internal" if isinstance(error, Exception) else "cancelled"


def internal(error: BaseException) -> Internal:
    logs.log("error", "request failed", **logs.origin(error))
    return Internal("The server failed on this request; its log has the cause, under the request's id.")
