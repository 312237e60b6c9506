"""Which jobs this process works on. Every replica looks for those that nobody holds, and takes what it has room for."""

import asyncio
import contextvars
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from seqserve.admission.controller import Controller, Permit
from seqserve.admission.tenants import Tenants
from seqserve.contracts.context import DEFAULT_TENANT, RequestContext
from seqserve.contracts.schema import ModelInfo, ModelRequest, Reply
from seqserve.contracts.settings import Settings
from seqserve.errors import Internal, NotFound, Overloaded, SeqserveError
from seqserve.inference.call import internal
from seqserve.inference.memo import Memo
from seqserve.jobs import threads
from seqserve.jobs.patience import Patient
from seqserve.jobs.work import Work
from seqserve.store import documents
from seqserve.store.claims import Claim, Claimant
from seqserve.store.jobs import DiskError, JobFolder, Record, explained
from seqserve.tasks.table import TASKS
from seqserve.tasks.task import Task
from seqserve.telemetry import logs, metrics, usage

POLL_INTERVAL_S = 1
_QUEUED_POLL_S = 0.05
_SWEEP_INTERVAL_S = 60
_RETRY_AFTER_S = 5  # for a job that had to be put back, as for a full disk
_MAX_RUNNING, _MAX_RUNNING_A_TENANT = 32, 4  # the second for each protocol, so no document waits behind long jobs
_MAX_CRASHES = 10


@dataclass(frozen=True)
class Host:
    """What jobs need of the facade."""

    settings: Settings
    controller: Controller
    run: Callable[[Task[Any, Any], Any, RequestContext, Memo | None], Awaitable[Reply]]
    models: Callable[[], list[ModelInfo]]
    is_ready: Callable[[], bool]
    tenants: Tenants

    @property
    def store(self) -> str:
        return os.path.realpath(str(self.settings.store))


@dataclass
class _Running:
    task: asyncio.Task[None]
    claim: Claim


class Runner:
    def __init__(self, host: Host, folder: JobFolder) -> None:
        self._host, self._folder, self._claimant = host, folder, Claimant()
        self._unfinished: dict[str, Record] = {}
        self._running: dict[str, _Running] = {}
        self._postponed: dict[str, tuple[SeqserveError, float]] = {}  # why, and until when
        self._woken = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None
        self._watches_folder = self._is_stopped = False

    def add(self, id: str, record: Record) -> None:
        """Work on an unfinished job, as soon as there is room and no other process holds it."""
        if id not in self._unfinished and not self._is_stopped:
            self._unfinished[id] = record
            self._start()
            self._woken.set()

    def obstacle(self, id: str) -> str | None:
        """Why the job had to be put back. It is kept in memory, since a full disk takes no record of it."""
        error, until = self._postponed.get(id, (None, 0))
        return str(error) if error and time.monotonic() < until + 2 * POLL_INTERVAL_S else None

    async def wait(self, id: str, timeout: float) -> None:
        """Until this process has ended its work on the job, or `timeout`; or a moment, if it has not begun."""
        if running := self._running.get(id):
            await asyncio.wait([running.task], timeout=timeout)
        else:
            await asyncio.sleep(min(timeout, _QUEUED_POLL_S))

    def cancel(self, id: str) -> None:
        if running := self._running.get(id):
            running.task.cancel()

    async def serve(self) -> None:
        """Also take over the jobs that other processes have left, and delete what expires. Cancelling ends all work."""
        self._watches_folder = True
        await self._start()

    def _start(self) -> asyncio.Task[None]:
        self._loop = self._loop or asyncio.create_task(self._run(), context=contextvars.Context())
        return self._loop

    async def _run(self) -> None:
        settings, swept = self._host.settings, -float("inf")
        sweep_interval = min(_SWEEP_INTERVAL_S, settings.document_lifetime, settings.job_lifetime)
        try:
            while True:
                self._woken.clear()
                try:
                    if time.monotonic() - swept >= sweep_interval:
                        swept = time.monotonic()
                        await threads.short(self._sweep)
                    await self._look()
                except Exception as error:  # a volume may fail for a moment
                    logs.log("error", "cannot read the folder of jobs", **logs.origin(error))
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_INTERVAL_S):
                        await self._woken.wait()
        finally:
            self._is_stopped = True
            for running in self._running.values():
                running.task.cancel()

    def _sweep(self) -> None:
        if self._watches_folder:
            documents.migrate_all(self._host.settings.data_folder / "documents", self._folder)
        with suppress(SeqserveError):  # whoever stores a job is told
            self._folder.sweep()

    async def _look(self) -> None:
        for id, running in list(self._running.items()):
            if not await threads.short(running.claim.renew) and not self._folder.is_finished(id):
                running.task.cancel()
        known = set(self._unfinished)
        found = set(await threads.short(self._folder.unfinished))
        for id in known - found - self._running.keys():
            self._forget(id)
        for id in found - known if self._watches_folder and self._host.is_ready() else ():
            with suppress(NotFound):
                self._unfinished[id] = await threads.short(self._folder.record, id)
        waiting = sorted(self._unfinished.keys() - self._running.keys(), key=lambda id: self._unfinished[id].created)
        busy = Counter(_line(self._unfinished[id]) for id in self._running)
        models = {model.name for model in self._host.models()} if waiting else set()
        for id in waiting:
            record = self._unfinished[id]
            has_room = len(self._running) < _MAX_RUNNING and busy[_line(record)] < _MAX_RUNNING_A_TENANT
            is_ours = record.task in TASKS and (record.store == self._host.store or models.issuperset(record.models))
            is_due = id not in self._postponed or time.monotonic() > self._postponed[id][1]
            if has_room and is_ours and is_due and await self._take(id):
                busy[_line(record)] += 1

    async def _take(self, id: str) -> bool:
        try:
            with explained():
                claim = await threads.short(self._claimant.claim, self._folder.path / id)
        except SeqserveError as error:
            self._postpone(id, error)
            return False
        if not claim:
            return False

        def ended(_: object) -> None:
            del self._running[id]
            claim.release()
            metrics.JOBS_RUNNING.dec()
            self._woken.set()

        task = asyncio.create_task(self._work(id, self._unfinished[id], claim))
        task.add_done_callback(ended)
        self._running[id] = _Running(task, claim)
        metrics.JOBS_RUNNING.inc()
        return True

    async def _work(self, id: str, record: Record, claim: Claim) -> None:
        settings = self._host.settings
        lifetime = settings.job_lifetime if record.protocol == "jobs" else settings.document_lifetime
        work = Work(self._folder, id, record, claim, lifetime)
        logs.request_id.set(f"job-{id[:8]}")  # not all of it, since a document's id is a secret
        try:
            await work.begin()
            if not work.status.is_finished:
                await self._attempt(record, claim, work)
        except Exception as cause:
            error = cause if isinstance(cause, SeqserveError) else internal(cause)
            self._postpone(id, error)
            if not isinstance(error, NotFound) or work.status.done:
                await work.pause(error)

    async def _attempt(self, record: Record, claim: Claim, work: Work) -> None:
        """Give the job its outcome, or raise the reason for trying again later."""
        try:
            if claim.crashes >= _MAX_CRASHES:
                raise Internal(f"The server stopped {_MAX_CRASHES} times at the same place in this job; split it.")
            await self._run_as_tenant(record, work)
        except Exception as cause:
            if not await threads.short(claim.renew):
                return  # its files went away under it
            error = cause if isinstance(cause, SeqserveError) else internal(cause)
            # Rows that are done are not thrown away for what an operator can mend.
            is_mendable = error.code in ("unavailable", "not_found", "forbidden") and work.status.done
            if is_mendable or isinstance(error, Overloaded | DiskError):
                raise error from None
            await work.fail(error)
            state = "failed"
        else:
            state = "done"
            if record.protocol == "deepl":
                usage.count_deepl_characters(record.tenant or DEFAULT_TENANT, work.status.characters)
        metrics.JOBS.labels(record.task, state).inc()
        logs.log("info", "job ended", task=record.task, tenant=record.tenant, state=state, rows=work.status.done)

    async def _run_as_tenant(self, record: Record, work: Work) -> None:
        host = self._host

        def context() -> RequestContext:
            """Made for each request, so that a change to the tenant applies. A document's priority follows its size."""
            own = (
                host.tenants.context(record.tenant, record.client) if record.tenant else RequestContext(DEFAULT_TENANT)
            )
            return replace(own, priority="batch") if record.protocol == "jobs" else own

        async def send(request: ModelRequest) -> Reply:
            return await host.run(TASKS[record.task], request, context(), work.memo)

        async def models() -> list[ModelInfo]:
            return host.models()

        permit = Permit(host.controller, context(), line=record.protocol)
        try:
            await work.run(Patient(send, models), permit)
        finally:
            permit.release()

    def _postpone(self, id: str, error: SeqserveError) -> None:
        self._postponed[id] = error, time.monotonic() + _RETRY_AFTER_S

    def _forget(self, id: str) -> None:
        self._unfinished.pop(id, None)
        self._postponed.pop(id, None)
        self._claimant.forget(self._folder.path / id)


def _line(record: Record) -> tuple[str | None, str]:
    return record.tenant, record.protocol
