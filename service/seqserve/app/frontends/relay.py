"""The supervisor's end of the socket: one front end's calls on the backend, and the backend's on it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seqserve.admission.quotas import Quotas
from seqserve.app.frontends import messages as m
from seqserve.app.frontends.link import Gone, Link, described
from seqserve.contracts.backend import Backend, Lease, LeaseRequest, Snapshot, VersionSnapshot
from seqserve.contracts.messages import Answer, Tokens
from seqserve.errors import SeqserveError


class Relay(Link):
    """It is the `Frontend` that stands for the process. When that ends, its leases do."""

    def __init__(self, backend: Backend, quotas: Quotas, scrape: Callable[[], Awaitable[bytes]]) -> None:
        super().__init__(m.ToSupervisor)
        self._backend = backend
        self._quotas = quotas
        self._scrape = scrape
        self._snapshot = Snapshot({}, ready=False)  # as the front end has it
        self._versions: dict[int, VersionSnapshot] = {}  # likewise, by load id
        self._acquiring: dict[int, asyncio.Task[None]] = {}
        self._leases: dict[int, Lease] = {}
        self.changed()

    async def prepare(self, version: VersionSnapshot) -> None:
        with suppress(Gone):  # its successor prepares whatever is in memory by then
            await self.ask(m.Prepare(version))

    def forget(self, load_id: int) -> None:
        self._versions.pop(load_id, None)
        self.send(m.Forget(load_id))

    def changed(self) -> None:
        known, self._snapshot = self._snapshot, self._backend.snapshot()
        if self._snapshot is not known:
            models = {
                name: None if new is known.models.get(name) else new for name, new in self._snapshot.models.items()
            }
            self.send(m.Changed(models, self._snapshot.ready))

    def handle(self, message: m.Message) -> None:
        match message:
            case m.Acquire(number, request):
                self._acquiring[number] = self.spawn(self._acquire(number, request))
            case m.Submit(number, jobs):
                self._leases[number].submit(jobs)
            case m.Release(number):
                if lease := self._leases.pop(number, None):
                    lease.close()
                elif task := self._acquiring.pop(number, None):
                    task.cancel()
            case m.Cancel(number, job_ids):
                self._leases[number].cancel(job_ids)
            case m.ChargeQuota(tenant, tokens):
                self._quotas.charge(tenant, tokens)

    async def answer(self, question: m.Question) -> bytes | None:
        match question:
            case m.Ping():
                return None
            case m.TakeQuota(tenant):
                await self._quotas.take(tenant)
                return None
            case m.LoadModel(model):
                await self._backend.load(model)
            case m.UnloadModel(model):
                await self._backend.unload(model)
            case _:
                return await self._scrape()
        self.changed()  # before the reply, so that the caller describes the outcome
        return None

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for lease in self._leases.values():
            lease.close()

    async def _acquire(self, number: int, request: LeaseRequest) -> None:
        receiver = _Receiver(self, number)
        try:
            self._leases[number] = lease = await self._backend.lease(request, receiver)
        except Exception as error:
            self.send(m.Ended(number, described(error)))
        else:
            version = lease.version
            is_known, self._versions[version.load_id] = self._versions.get(version.load_id) is version, version
            self.send(m.Granted(number, version.load_id, None if is_known else version))
        finally:
            self._acquiring.pop(number, None)


class _Receiver:
    def __init__(self, relay: Relay, lease: int) -> None:
        self._relay, self._lease = relay, lease

    def started(self, step_seconds: float) -> None:
        self._relay.send(m.Started(self._lease, step_seconds))

    def receive(self, event: Tokens | Answer) -> None:
        self._relay.send(m.Event(self._lease, event))

    def fail(self, error: SeqserveError) -> None:
        self._relay.changed()  # a request whose version is lost chooses again
        self._relay.send(m.Ended(self._lease, m.Error.of(error)))
