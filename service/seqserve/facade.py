"""The facade: everything that a protocol can ask of the server. The tasks are those of `tasks/table.py`."""

import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import cast

from pydantic import BaseModel

from seqserve.admission.controller import Controller
from seqserve.admission.executor import Executor
from seqserve.admission.quotas import Buckets, Quotas
from seqserve.admission.tenants import Tenants
from seqserve.contracts import lookup
from seqserve.contracts.backend import Backend, VersionLost
from seqserve.contracts.context import DEFAULT_CONTEXT, RequestContext
from seqserve.contracts.messages import Loaded
from seqserve.contracts.schema import (
    ModelInfo,
    ModelList,
    ModelRequest,
    Reply,
)
from seqserve.contracts.settings import Settings
from seqserve.contracts.tenants import TenantUsage
from seqserve.errors import QuotaExceeded, SeqserveError, Unavailable
from seqserve.inference.call import Call, Calls, code, internal
from seqserve.inference.catalog import Catalog
from seqserve.inference.glossaries import Glossaries
from seqserve.inference.memo import Memo
from seqserve.inference.model import GeneratingListing, Listing
from seqserve.jobs.documents import Documents
from seqserve.jobs.runner import Host
from seqserve.jobs.service import Jobs
from seqserve.tasks.table import TASKS, Tasks
from seqserve.tasks.task import Request, Result, Task
from seqserve.telemetry import usage
from seqserve.telemetry.observer import CallObserver


class Inference(Tasks):
    """Methods raise `SeqserveError` and nothing else. Cancelling a caller's task frees its slots.

    The terms of a context's tenant hold for every call: its models, priority, weight and quotas. A call counts as its
    usage. `tenants.context(name)` gives the context for work that was stored under a tenant's name.
    """

    def __init__(
        self, settings: Settings, backend: Backend, tenants: Tenants | None = None, quotas: Quotas | None = None
    ) -> None:
        """`tenants` and `quotas` are for a front end that shares them with others."""
        self.settings = settings
        self.draining = False
        self.is_live = True  # false while a supervisor in another process does not answer
        self.tenants, self.controller, self.executor = tenants or Tenants(settings), Controller(settings), Executor()
        self.quotas = quotas or Buckets(self.tenants)
        self.glossaries = Glossaries(settings, self.executor, self.tenants)
        host = Host(settings, self.controller, self.run, lambda: self.models().models, lambda: self.ready, self.tenants)
        self.jobs = Jobs(host)
        self.documents = Documents(self.jobs)
        self._backend = backend
        self._catalog = Catalog(backend, settings, TASKS)
        self._calls = Calls(settings, backend, self._catalog, self.executor, self.tenants, self.quotas)

    @property
    def ready(self) -> bool:
        return self.is_live and not self.draining and self._backend.snapshot().ready

    async def run(
        self, task: Task[Request, Result], request: Request, context: RequestContext, memo: Memo | None = None
    ) -> Result:
        """A request whose version is lost goes to the next, unless it asked for that one."""
        with self._open(task, request, context) as call:
            call.memo = memo
            if call.tenant.has_quota:
                await self.quotas.take(context.tenant)
            may_retry = not request.version
            while True:
                try:
                    reply: object = await task.run(request, call)
                    if task.events:
                        async for event in cast(AsyncIterator[BaseModel], reply):
                            reply = event
                    return cast(Result, reply)
                except VersionLost:
                    if not may_retry:
                        raise
                may_retry = False
                call.start_over()

    @asynccontextmanager
    async def stream(
        self, task: Task[Request, Result], request: Request, context: RequestContext
    ) -> AsyncIterator[AsyncIterator[BaseModel]]:
        """Entering validates and queues the request. Events come first and the reply last; decoding waits for none."""
        request = request.model_copy(update={"stream": True})
        with self._open(task, request, context) as call:
            if call.tenant.has_quota:
                await self.quotas.take(context.tenant)
            yield _relay(cast(AsyncIterator[BaseModel], await task.run(request, call)), call)

    async def count_request(self, context: RequestContext) -> None:
        """For a protocol's work that is no task. Raises QuotaExceeded."""
        account, tenant = usage.of(context.tenant), self.tenants.get(context.tenant)
        try:
            if tenant.has_quota:
                await self.quotas.take(context.tenant)
        except QuotaExceeded:
            account.over_quota += 1
            raise
        account.requests += 1

    async def usage(self, context: RequestContext) -> TenantUsage:
        totals = usage.totals(await self.metrics(), context.tenant)
        totals["audio_seconds"] = round(totals["audio_seconds"], 3)
        return TenantUsage.model_validate({"tenant": context.tenant, **totals})

    def models(self, context: RequestContext = DEFAULT_CONTEXT) -> ModelList:
        return ModelList(models=self._catalog_of(context).describe_all())

    def model(self, name: str, version: str | None = None, context: RequestContext = DEFAULT_CONTEXT) -> ModelInfo:
        return self._catalog_of(context).describe(name, version)

    def find(self, name: str, version: str | None = None, context: RequestContext = DEFAULT_CONTEXT) -> Listing:
        """The version that would most likely serve a request. Raises Forbidden, NotFound or Unavailable."""
        return self._catalog_of(context).find(name, version)

    def draw_version(self, name: str) -> str:
        """A version as `traffic` would choose it, for a protocol that must name it before the request runs."""
        default = self.find(name).version
        versions = self._backend.snapshot().models[name].versions
        shares = [each.traffic for each in versions.values()]
        return random.choices(list(versions), shares)[0] if any(shares) else default

    def generating(self, context: RequestContext = DEFAULT_CONTEXT) -> Sequence[GeneratingListing]:
        """The default version of every text model that takes requests."""
        return self._catalog_of(context).all_generating()

    async def inspect(self, name: str, version: str | None = None, context: RequestContext = DEFAULT_CONTEXT) -> Loaded:
        """What only a worker can tell of a version, such as its signature. It may have to be loaded for that."""
        listing = self.find(name, version, context)
        if loaded := lookup.find(self._backend.snapshot(), name, version).loaded:
            return loaded
        with Call(
            self._calls, CallObserver("inspect"), self.predict, ModelRequest(version=listing.version), context
        ) as call:
            loaded = (await call.lease(listing)).version.loaded
        assert loaded
        return loaded

    async def load(self, name: str) -> ModelInfo:
        """Undo `unload`, try failed versions again, and wait for the outcome."""
        await self._backend.load(name)
        self.find(name)
        return self.model(name)

    async def unload(self, name: str) -> ModelInfo:
        """Take a model out of service until `load` or a restart. Its running requests finish."""
        self.model(name)
        await self._backend.unload(name)
        return self.model(name)

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""
        return await self._backend.metrics()

    def abort(self) -> None:
        """Give every unfinished request its final answer."""
        self._calls.fail_all(Unavailable("The server is shutting down; send the request again."))

    def _catalog_of(self, context: RequestContext) -> Catalog:
        models = self.tenants.get(context.tenant).models
        return self._catalog if models is None else self._catalog.restricted(models)

    def _open(self, task: Task[Request, Result], request: Request, context: RequestContext) -> Call:
        observer = CallObserver(task.name, bool(task.events), context.tenant)
        return Call(self._calls, observer, task, request, context)


async def _relay(events: AsyncIterator[BaseModel], call: Call) -> AsyncIterator[BaseModel]:
    """Pass a stream on, and note how it ends."""
    call.outcome = "cancelled"
    try:
        async for event in events:
            if isinstance(event, Reply):
                call.outcome = "ok"
            yield event
    except Exception as error:
        call.outcome = code(error)
        raise error if isinstance(error, SeqserveError) else internal(error) from None
