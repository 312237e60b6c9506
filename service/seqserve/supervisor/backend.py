"""The supervisor as a `Backend`, in the same process as its caller."""

import asyncio
import contextvars
import random

from seqserve.contracts import lookup
from seqserve.contracts.backend import Frontend, Lease, LeaseRequest, ModelSnapshot, Receiver, Snapshot
from seqserve.contracts.context import DEFAULT_CONTEXT, RequestContext
from seqserve.contracts.settings import Settings
from seqserve.errors import Unavailable
from seqserve.supervisor import plan
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.gate import Judge
from seqserve.supervisor.manager import SessionManager
from seqserve.supervisor.session import Session
from seqserve.supervisor.sources import Source
from seqserve.telemetry import gauges, metrics
from seqserve.telemetry.gauges import Gauges


class Supervisor:
    def __init__(self, settings: Settings, source: Source, judge: Judge) -> None:
        """Raises Unavailable where the store cannot be read."""
        self.sessions = SessionManager(settings, source, judge, self._note)
        self._settings = settings
        self._snapshot = self._announced = Snapshot({}, ready=False)
        self._outdated: set[str] = set()
        self._is_outdated = self._is_announcing = False
        self._has_started = False

    def start(self) -> None:
        """Begin to load the store."""
        self.sessions.start()

    async def wait_until_started(self) -> None:
        """Until each of the first eager models has loaded or failed. The server is not ready before."""
        await self.sessions.wait_until_started()
        self._has_started = True
        self._note()

    async def close(self) -> None:
        await self.sessions.close()

    def attach(self, frontend: Frontend) -> None:
        self.sessions.frontends.append(frontend)

    def snapshot(self) -> Snapshot:
        if self._is_outdated:
            models = dict(self._snapshot.models)
            for name in self._outdated:
                if (entry := self.sessions.entries.get(name)) is None:
                    models.pop(name, None)
                elif (model := entry.snapshot()) != models.get(name):
                    models[name] = model
            self._outdated, self._is_outdated = set(), False
            if (snapshot := Snapshot(models, self._is_ready(models))) != self._snapshot:
                self._snapshot = snapshot
        return self._snapshot

    async def lease(self, request: LeaseRequest, receiver: Receiver) -> Lease:
        draw, has_waited = random.random(), False
        while True:
            entry = self.sessions.entries.get(request.model)
            number = _choose(entry, request.version, draw) if entry else None
            if entry is None or number is None:
                lookup.find(self.snapshot(), request.model, request.version)
                raise Unavailable(f"The model {request.model!r} is changing; try again in a moment.")
            session = entry.sessions.get(number)
            if session and not session.is_yielding and not (entry.is_lazy(number) and number in entry.pending):
                request.is_admitted |= has_waited
                return session.queue.enter(request, session.snapshot, receiver)
            if not (has_waited or request.is_admitted):
                entry.waiters.require_room(request.context, self._settings.max_queue)
            await self._wait_for_change(entry, number, request.context)
            has_waited = True

    async def load(self, model: str) -> None:
        await self.sessions.load(model)
        if (entry := self.sessions.entries.get(model)) and entry.on_demand:
            while (number := plan.choose(entry.shares, 0)) is not None and number in entry.pending:
                await self._wait_for_change(entry, number)

    async def unload(self, model: str) -> None:
        if entry := self.sessions.entries.get(model):
            self.sessions.unload(entry)

    async def metrics(self) -> bytes:
        versions = []
        for model in self.snapshot().models.values():
            sessions = self.sessions.entries[model.name].sessions
            for version in model.versions.values():
                if version.state != "unloaded":
                    versions.append(measured := Gauges(model.name, version.version, version.state, version.traffic))
                    measured.is_held_back = bool(version.held_back)
                    if session := sessions.get(int(version.version)):
                        _measure(measured, session)
        budget, is_reachable = self.sessions.memory.budget, self.sessions.source.is_reachable
        return await asyncio.to_thread(lambda: metrics.render() + gauges.render(versions, budget, is_reachable))

    async def _wait_for_change(self, entry: Entry, number: int, context: RequestContext = DEFAULT_CONTEXT) -> None:
        entry.demand[number] += 1
        try:
            if entry.demand[number] == 1 and entry.loading is None and number in entry.pending:
                self.sessions.review(entry)
            await entry.waiters.wait(context)
        finally:
            entry.demand[number] -= 1

    def _note(self, *names: str) -> None:
        self._outdated.update(names)
        self._is_outdated = True
        if not self._is_announcing:
            self._is_announcing = True
            asyncio.get_running_loop().call_soon(self._announce, context=contextvars.Context())

    def _announce(self) -> None:
        self._is_announcing = False
        if (snapshot := self.snapshot()) is not self._announced:
            self._announced = snapshot
            metrics.keep(snapshot)
            for frontend in self.sessions.frontends:
                frontend.changed()

    def _is_ready(self, models: dict[str, ModelSnapshot]) -> bool:
        entries, require = self.sessions.entries, self._settings.require
        serving = {name for name in models if entries[name].shares}
        needed = set(require) - {"any", "all"}
        if "all" in require:
            needed.update(name for name, entry in entries.items() if entry.required and not entry.unloaded)
        return self._has_started and bool(serving) and needed <= serving


def _choose(entry: Entry, version: str | None, draw: float) -> int | None:
    if not version:
        return plan.choose(entry.shares, draw)
    return next((number for number in entry.serving if str(number) == version), None)


def _measure(measured: Gauges, session: Session) -> None:
    loaded, workers = session.loaded, session.dispatcher.workers
    measured.info = loaded.runtime, loaded.providers[0], loaded.verified.optimization
    measured.queue_depth = session.queue.depth
    measured.active_rows = sum(worker.last.active_rows for worker in workers)
    measured.state_bytes = sum(worker.last.state_bytes for worker in workers)
    measured.workers = [worker.pid for worker in session.processes]
