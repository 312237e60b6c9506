"""The supervisor as a `Backend` and as the keeper of `Quotas`, in another process."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from seqserve.admission.tenants import Tenants
from seqserve.app.frontends import messages as m
from seqserve.app.frontends.link import Link
from seqserve.contracts.backend import Frontend, Lease, LeaseRequest, Receiver, Snapshot, VersionSnapshot
from seqserve.contracts.messages import Job, Tokens
from seqserve.errors import ModelError, Unavailable
from seqserve.telemetry import logs, metrics

_PING_INTERVAL_S = 0.5
_MAX_MISSED_PINGS = 10  # counted and not timed, so that a pause of the whole machine is no failure
_SILENT = "The server's supervisor does not answer; send the request to another replica, and restart this one."


class RemoteBackend(Link):
    """Attach the one `Frontend` before connecting."""

    _frontend: Frontend

    def __init__(
        self, tenants: Tenants, listen: Callable[[], Awaitable[object]], drain: Callable[[bool], None]
    ) -> None:
        """The supervisor says when to `listen`, and when to `drain` and whether in a hurry."""
        super().__init__(m.ToFrontend)
        self.leases: dict[int, _RemoteLease] = {}
        self._tenants, self._listen, self._drain = tenants, listen, drain
        self._missed_pings = 0
        self._snapshot = Snapshot({}, ready=False)
        self._versions: dict[int, VersionSnapshot] = {}  # by load id
        self._numbers = itertools.count()

    def attach(self, frontend: Frontend) -> None:
        self._frontend = frontend

    def snapshot(self) -> Snapshot:
        return self._snapshot

    async def lease(self, request: LeaseRequest, receiver: Receiver) -> Lease:
        self._require_supervisor()
        lease = _RemoteLease(self, next(self._numbers), receiver)
        self.send(m.Acquire(lease.number, request))
        self.leases[lease.number] = lease
        try:
            lease.version = await lease.granted
        except BaseException:
            lease.close()
            raise
        return lease

    async def load(self, model: str) -> None:
        await self.ask(m.LoadModel(model))

    async def unload(self, model: str) -> None:
        await self.ask(m.UnloadModel(model))

    async def metrics(self) -> bytes:
        return await self.ask(m.Scrape())

    async def take(self, tenant: str) -> None:
        await self.ask(m.TakeQuota(tenant))

    def charge(self, tenant: str, tokens: int) -> None:
        self.send(m.ChargeQuota(tenant, tokens))

    async def ask(self, question: m.Question) -> bytes:
        self._require_supervisor()
        return await super().ask(question)

    async def watch(self, set_live: Callable[[bool], None]) -> None:
        """While the supervisor is silent, fail whatever would wait for it."""
        is_live = True
        while True:
            if not self._missed_pings:
                self.send(m.Ping())  # its reply has no asker, and counts as any other message does
            self._missed_pings += 1
            await asyncio.sleep(_PING_INTERVAL_S)
            if is_live != (self._missed_pings < _MAX_MISSED_PINGS):
                set_live(is_live := not is_live)
                logs.log(*(("info", "supervisor answers again") if is_live else ("error", "supervisor silent")))
            if not is_live:
                self.fail_questions(error := Unavailable(_SILENT))
                for number in list(self.leases):
                    self.handle(m.Ended(number, m.Error.of(error)))

    def data_received(self, data: bytes) -> None:
        self._missed_pings = 0
        super().data_received(data)

    def handle(self, message: m.Message) -> None:
        match message:
            case m.Event(number, event):
                if (lease := self.leases.get(number)) and event.id in lease.unanswered:
                    if not isinstance(event, Tokens):
                        lease.unanswered.remove(event.id)
                    lease.receiver.receive(event)
            case m.Started(number, step_seconds):
                if lease := self.leases.get(number):
                    lease.has_started = True
                    lease.receiver.started(step_seconds)
            case m.Granted(number, load_id, version):
                if version:
                    self._versions[load_id] = version
                if (lease := self.leases.get(number)) and not lease.granted.done():
                    lease.granted.set_result(self._versions[load_id])
            case m.Ended(number, error):
                if (lease := self.leases.get(number)) and lease.granted.done():
                    lease.receiver.fail(error.exception())
                elif lease:
                    lease.granted.set_exception(error.exception())
            case m.Changed(models, ready):
                known = self._snapshot.models
                self._snapshot = Snapshot({name: model or known[name] for name, model in models.items()}, ready)
                self._frontend.changed()
            case m.TenantsChanged(listed):
                self._tenants.update(listed)
            case m.Forget(load_id):
                self._versions.pop(load_id, None)
                self._loop.call_soon(self._frontend.forget, load_id)  # after a `Prepare` that came just before
            case m.Drain(hurry):
                self._drain(hurry)

    async def answer(self, question: m.Question) -> bytes | None:
        match question:
            case m.Prepare(version):
                await self._frontend.prepare(version)
            case m.Listen():
                for version in [each for model in self._snapshot.models.values() for each in model.versions.values()]:
                    if version.load_id and self._is_current(version):
                        with suppress(ModelError):  # its requests are told
                            await self._frontend.prepare(version)
                await self._listen()
            case _:
                return await asyncio.to_thread(metrics.SUMS.export)
        return None

    def _require_supervisor(self) -> None:
        if self._missed_pings > _MAX_MISSED_PINGS:
            raise Unavailable(_SILENT)

    def _is_current(self, version: VersionSnapshot) -> bool:
        model = self._snapshot.models.get(version.model)
        return bool(model and any(each.load_id == version.load_id for each in model.versions.values()))


class _RemoteLease:
    version: VersionSnapshot

    def __init__(self, backend: RemoteBackend, number: int, receiver: Receiver) -> None:
        self.number, self.receiver = number, receiver
        self.granted: asyncio.Future[VersionSnapshot] = asyncio.get_running_loop().create_future()
        self.unanswered: set[int] = set()
        self._backend = backend
        self.has_started = False

    def submit(self, jobs: Sequence[Job]) -> None:
        if self.number in self._backend.leases:
            self.unanswered.update(job.id for job in jobs)
            self._backend.send(m.Submit(self.number, list(jobs)))

    def cancel(self, job_ids: Collection[int]) -> None:
        if self.number in self._backend.leases:
            self.unanswered.difference_update(job_ids)
            self._backend.send(m.Cancel(self.number, list(job_ids)))

    def close(self) -> None:
        """One whose jobs have all run holds no place in the queue, so its end need not wake the supervisor."""
        if self._backend.leases.pop(self.number, None):
            self._backend.send(m.Release(self.number), is_urgent=bool(self.unanswered) or not self.has_started)
