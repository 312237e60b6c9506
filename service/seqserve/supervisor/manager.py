"""The session manager: it makes the running versions match the store and the demand, with no failed request."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from seqserve.contracts.backend import Frontend, VersionSnapshot
from seqserve.contracts.settings import Settings
from seqserve.errors import ModelError, SeqserveError, Unavailable
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.process import Killed
from seqserve.scheduler.standby import Standby
from seqserve.store.registry import StoredVersion
from seqserve.supervisor import plan
from seqserve.supervisor.budget import Budget, footprint
from seqserve.supervisor.entry import Entry, Experience, Failure
from seqserve.supervisor.fetching import Fetcher
from seqserve.supervisor.gate import Gate, Judge
from seqserve.supervisor.memory import Memory, NoRoom, Resident
from seqserve.supervisor.session import Session
from seqserve.supervisor.sources import Source
from seqserve.supervisor.watcher import Watcher
from seqserve.telemetry import logs, metrics, system

_MAX_INITIAL_WORKERS = 8  # any more start once the version serves
_RETRY_INTERVAL_S = 10  # until a version is tried again, where its files were not at fault
_MIN_MODELS_FOR_STANDBY = 10  # with this many on-demand models, a started worker waits on standby
_PAUSES_AFTER_LOAD_S = 0, 0.05, 0.1, 0.2
_SCALE_DOWN_AFTER_S = 30  # after this long without a request, an on-demand model drops its added workers


class SessionManager:
    def __init__(self, settings: Settings, source: Source, judge: Judge, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the name of a model whose entry may have changed. Raises Unavailable."""
        self.entries: dict[str, Entry] = {}
        self.frontends: list[Frontend] = []
        self._budget = Budget(settings, self.entries)
        self.memory = Memory(self._budget.memory, self._evict)
        self._settings = settings
        self._on_change = on_change
        self._watcher = Watcher(source, settings)
        self.source = source
        self._checksums = self._watcher.checksums
        self._gate = Gate(settings, judge, self._checksums)
        self._fetcher = Fetcher(self.source, self.entries, self.memory, self._evict)
        self._activity = Activity()
        self._standby = Standby(self.memory.process_ids)
        self._changing: dict[Entry, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loads = asyncio.Semaphore(max(2, self._budget.cores))
        self._scanning = asyncio.Lock()
        self._allotting = asyncio.Lock()

    def start(self) -> None:
        self._adopt(is_first=True)
        self._spawn(self.memory.guard())
        self._spawn(self._run_periodic_tasks())
        if self._settings.poll_interval:
            self._spawn(self._poll())

    async def wait_until_started(self) -> None:
        """Wait until each of the first eager models has loaded or failed."""
        if first := [task for entry, task in self._changing.items() if entry.required and not entry.on_demand]:
            await asyncio.wait(first)

    async def load(self, name: str) -> None:
        await self._look()
        if entry := self.entries.get(name):
            entry.unloaded = False
            entry.failures.clear()
            self.review(entry)
            if task := self._changing.get(entry):
                await asyncio.wait([task])

    def unload(self, entry: Entry) -> None:
        entry.unloaded = True
        if task := self._changing.pop(entry, None):
            task.cancel()
        for number in list(entry.sessions):
            self._retire(entry.sessions.pop(number))
        self.review(entry)

    def review(self, entry: Entry) -> None:
        """Act on whatever has changed about a model."""
        if self._advance(entry) and entry not in self._changing:
            self._changing[entry] = self._spawn(self._change(entry))

    async def close(self) -> None:
        self._checksums.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*map(self._close, self.memory.residents), self._standby.keep(False))
        self.source.close()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll_interval)
            try:
                await self._look()
            except Exception as error:  # such as an unreachable network volume; running versions keep serving
                logs.log("warning", "store not read", reason=getattr(error, "strerror", None), **logs.origin(error))

    async def _run_periodic_tasks(self) -> None:
        """Do the work that timers trigger, such as unloading idle models and retrying failed loads."""
        idle_unload = self._settings.idle_unload or math.inf
        while True:
            await self._standby.keep(sum(entry.on_demand for entry in self.entries.values()) >= _MIN_MODELS_FOR_STANDBY)
            await asyncio.sleep(min(1, idle_unload / 4))
            now = time.monotonic()
            for each in list(self.memory.residents.values()):
                is_unused = each.is_idle and now - each.session.queue.last_used > idle_unload
                if each.is_evictable and each.is_serving and is_unused:
                    self._evict(each, "idle")
            for entry in self.entries.values():
                if any(failure.retry_at <= now for failure in entry.failures.values()):
                    self.review(entry)
            if not self._allotting.locked():
                await self._rebalance()

    async def _look(self) -> None:
        async with self._scanning:
            await self._watcher.look()
            self._adopt()
            await self._fetcher.prune()

    def _adopt(self, is_first: bool = False) -> None:
        found, changed = self._watcher.models, []
        for name in self.entries.keys() - found.keys():
            self.unload(self.entries.pop(name))
        for name, stored in sorted(found.items()):
            entry = self.entries.get(name)
            if entry and entry.stored == stored and entry.failures == entry.standing_failures(stored):
                continue
            if stored.error and (entry is None or entry.stored.error != stored.error):
                logs.log("error", "model failed", model=name, reason=stored.error)
            entry = self.entries[name] = entry or Entry(stored, required=is_first)
            entry.stored = stored
            if not stored.error:
                entry.on_demand = (stored.config.load or self._settings.load) == "on_demand"
            entry.failures = entry.standing_failures(stored)
            changed.append(entry)
        for entry in changed:
            self.review(entry)

    def _advance(self, entry: Entry) -> StoredVersion | None:
        """Drop what the plan drops, report the outcome, and return what is to be scored or loaded now."""
        self._gate.review(entry)
        if entry.on_demand:  # it loads only on a request, so until then only the store can show a fault
            while broken := [each for each in entry.plan().load if entry.stored.versions[each].error]:
                version = entry.stored.versions[broken[0]]
                self._fail(entry, version, version.error or "", retry=False)
        next_steps = entry.plan()
        for number in next_steps.drop:
            self._retire(entry.sessions.pop(number))
        entry.pending = next_steps.load
        # A version that has just been held back keeps its traffic until the one to take it has loaded.
        eligible = entry.serving - entry.barred or entry.shares.keys() & entry.sessions
        entry.shares = plan.shares(entry.stored.config.traffic, eligible)
        entry.waiters.wake()
        self._on_change(entry.stored.name)
        if entry.unscored and (not entry.on_demand or entry.sessions or any(entry.demand.values())):
            return entry.stored.versions[entry.unscored[0]]
        due = (number for number in entry.pending if not entry.is_lazy(number) or entry.demand[number])
        return next((entry.stored.versions[number] for number in due), None)

    async def _change(self, entry: Entry) -> None:
        while version := self._advance(entry):
            began, entry.loading = time.monotonic(), version.number  # before the snapshot is taken
            on_disk = None
            try:
                if version.error:
                    raise ModelError(version.error)
                if version.number in entry.unscored and (session := entry.current(version.number)):
                    await self._gate.score(entry, session)
                    continue
                on_disk = await self._fetcher.fetch(entry, version)
                session = await self._start(entry, on_disk)
                if session and version.number in entry.unscored:
                    session = await self._try_out(entry, session)
            except Exception as error:
                reason = str(error) if isinstance(error, SeqserveError) else f"{type(error).__name__}: {error}"
                is_passing = isinstance(error, NoRoom | Killed | Unavailable)
                is_passing = is_passing or bool(on_disk and not await asyncio.to_thread(on_disk.is_intact))
                # Where what worked before fails, the next attempt searches afresh.
                if is_passing or not entry.experiences.pop(version.number, None):
                    self._fail(entry, version, reason, retry=is_passing)
            else:
                if session:
                    self._promote(entry, session, time.monotonic() - began)
            finally:
                entry.loading = None
        del self._changing[entry]
        self._spawn(self._rebalance_after_load() if entry.on_demand else self._rebalance())

    async def _start(self, entry: Entry, version: StoredVersion) -> Session | None:
        """Start a version's session. Returns None if no request waits for it any more."""
        async with self._loads:
            if entry.is_lazy(version.number) and not (entry.demand[version.number] or version.number in entry.unscored):
                return None
            snapshot, load = entry.describe(version, "loading"), self._budget.load(entry, version)
            session = Session(
                version, snapshot, load, self._settings, self._activity, self._standby, self._checksums, self._broken
            )
            resident = self.memory.residents[session] = Resident(entry, session, footprint(entry, version))
            try:
                async with self._allotting:
                    free = await self.memory.make_room(resident)
                    session.spawn(
                        min(self._budget.workers(entry, version), free // resident.worker_bytes, _MAX_INITIAL_WORKERS)
                    )
                await session.start(self._prepare)
                await self._learn(resident)
                if entry.sessions and not entry.on_demand and (left := await self.memory.free()) < 0:
                    raise self.memory.no_room(free - left, free)
            except BaseException:
                await self._close(session)
                raise
        return session

    async def _try_out(self, entry: Entry, session: Session) -> Session | None:
        """Score a new session. It is closed again unless it is the one to take traffic now."""
        number, is_kept = session.version.number, False
        try:
            await self._gate.score(entry, session)
            self._advance(entry)
            is_kept = not entry.unscored and number in entry.pending and number not in entry.barred
        finally:
            if not is_kept:
                await self._close(session)
        return session if is_kept else None

    async def _prepare(self, version: VersionSnapshot) -> None:
        await asyncio.gather(*(frontend.prepare(version) for frontend in self.frontends))

    async def _learn(self, resident: Resident) -> None:
        """Note what a version's workers take and what they found, which a later load need not look for."""
        entry, session = resident.entry, resident.session
        workers = [worker.pid for worker in session.dispatcher.workers]
        worker_bytes = await asyncio.to_thread(system.memory, workers) // max(len(workers), 1)
        if known := entry.experience(session.version):  # only a search gives the warnings
            session.snapshot = replace(session.snapshot, loaded=known.loaded)
        assert session.snapshot.loaded
        entry.experiences[session.version.number] = Experience(
            session.version.digest, session.snapshot.loaded, worker_bytes
        )
        resident.footprint = footprint(entry, session.version)

    def _promote(self, entry: Entry, session: Session, seconds: float) -> None:
        number, loaded = session.version.number, session.loaded
        if old := entry.sessions.get(number):
            self._retire(old)
        entry.sessions[number], entry.required = session, True
        entry.failures.pop(number, None)
        session.queue.last_used = time.monotonic()
        session.metrics.loaded(seconds)
        facts = {"providers": loaded.providers, "optimization": loaded.verified.optimization, "workers": session.size}
        logs.log("info", "model ready", **session.labels, **facts, engine=loaded.engine, seconds=round(seconds, 2))
        for warning in entry.stored.warnings + loaded.warnings:
            logs.log("warning", "model warning", **session.labels, warning=warning)

    def _fail(self, entry: Entry, version: StoredVersion, reason: str, retry: bool) -> None:
        retry_at = time.monotonic() + _RETRY_INTERVAL_S if retry else math.inf
        entry.failures[version.number] = Failure(version.digest, version.touched, reason, retry_at)
        metrics.of(entry.stored.name, str(version.number)).failed_to_load()
        logs.log("error", "model failed", model=entry.stored.name, version=str(version.number), reason=reason)

    async def _rebalance_after_load(self) -> None:
        """The requests that waited for an on-demand model are about to queue, and may need more workers at once."""
        for pause in _PAUSES_AFTER_LOAD_S:
            await asyncio.sleep(pause)
            await self._rebalance()

    async def _rebalance(self) -> None:
        """Give each version its share of the cores, as far as memory allows."""
        async with self._allotting:
            for each in list(self.memory.residents.values()):
                entry, session = each.entry, each.session
                if entry in self._changing or not each.is_serving:
                    continue
                target, workers = self._budget.target(entry), self._budget.workers(entry, session.version)
                if entry.on_demand and not (entry.stored.config.workers or session.loaded.devices):
                    workers = self._for_backlog(session)
                if workers > session.size:
                    free = max(await self.memory.free(entry.on_demand), 0)
                    workers = min(workers, session.size + free // each.worker_bytes)
                shortfall = f"Memory allows {workers} of its {target} workers." if workers < target else None
                if each.is_serving:
                    session.scale(workers)
                if shortfall != session.shortfall:
                    session.shortfall = shortfall
                    self._on_change(entry.stored.name)

    def _for_backlog(self, session: Session) -> int:
        """An on-demand model doubles its workers while its requests queue, as far as cores are free."""
        busy = sum(bool(each.busy_since) for other in self.memory.residents for each in other.processes)
        if session.queue.depth and sum(bool(each.jobs) for each in session.dispatcher.workers) == session.size:
            return session.size + min(session.size, max(self._budget.cores // session.load.threads - busy, 0))
        return (
            session.size
            if session.queue.is_used or time.monotonic() - session.queue.last_used < _SCALE_DOWN_AFTER_S
            else 1
        )

    def _broken(self, session: Session, reason: str) -> None:
        """A version that can no longer serve gives way to the next, and fails its requests."""
        resident = self.memory.residents[session]
        if resident.is_serving:
            self._fail(resident.entry, session.version, reason, retry=True)
            self._retire(resident.entry.sessions.pop(session.version.number))
            self.review(resident.entry)
        session.queue.close(f"The model {session.snapshot.model!r} has failed: {reason}")

    def _evict(self, resident: Resident, reason: str) -> None:
        resident.session.metrics.evicted(reason)
        logs.log("info", "model evicted", **resident.session.labels, reason=reason)
        self._retire(resident.entry.sessions.pop(resident.session.version.number))
        self.review(resident.entry)

    def _retire(self, session: Session) -> None:
        async def after_its_requests() -> None:
            await session.queue.unused()
            await self._close(session)
            logs.log("info", "model unloaded", **session.labels)
            self._spawn(self._rebalance())

        self._spawn(after_its_requests())

    async def _close(self, session: Session) -> None:
        await session.close()
        for frontend in self.frontends:
            frontend.forget(session.snapshot.load_id)
        self.memory.residents.pop(session, None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=contextvars.Context())  # without the id of a request that caused it
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
