"""The session manager: it polls the store, and makes the running versions match it with no failed request."""

import asyncio
import contextvars
import math
import time
from collections.abc import Coroutine
from typing import Any

from seqserve.contracts.settings import Settings
from seqserve.errors import ModelError, Unavailable
from seqserve.inference.catalog import Entry, Failure
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.process import Killed
from seqserve.store import registry
from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor import resources
from seqserve.supervisor.budget import Budget, footprint
from seqserve.supervisor.session import Session
from seqserve.telemetry import logs

_SETTLE = 0.2  # seconds for which changed files must stay as they are before they are believed
_FIRST_WORKERS = 8  # any more start once the version serves
_RETRY = 10  # seconds until a version is tried again, where its files were not at fault


class _NoRoom(ModelError):
    pass


class SessionManager:
    def __init__(self, settings: Settings) -> None:
        self.entries: dict[str, Entry] = {}
        self.started = False
        self._settings = settings
        self._budget = Budget(settings, self.entries)
        self._activity = Activity()
        self._sessions: set[Session] = set()  # loading, serving, or finishing their last requests
        self._changing: dict[Entry, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loads = asyncio.Semaphore(max(2, self._budget.cores))
        self._scanning = asyncio.Lock()
        self._allotting = asyncio.Lock()

    def start(self) -> None:
        """Begin to load the store. Raises Unavailable where it cannot be read."""
        try:
            self._adopt(registry.scan(self._settings.store), is_first=True)
        except OSError as error:
            raise Unavailable(
                f"The store {self._settings.store} cannot be read ({error.strerror}); "
                "give another with --store, or export a model into it."
            ) from error
        if self._settings.poll_interval:
            self._spawn(self._poll())

    async def wait_until_started(self) -> None:
        """Until each of the first models has loaded or failed."""
        if first := [task for entry, task in self._changing.items() if entry.required]:
            await asyncio.wait(first)
        self.started = True

    async def load(self, name: str) -> None:
        await self._look()
        if entry := self.entries.get(name):
            entry.unloaded = False
            entry.failures.clear()
            self._review(entry)
            if task := self._changing.get(entry):
                await asyncio.wait([task])

    def unload(self, name: str) -> None:
        entry = self.entries[name]
        entry.unloaded, entry.loading = True, None
        if task := self._changing.pop(entry, None):
            task.cancel()
        for number in list(entry.sessions):
            self._retire(entry.sessions.pop(number))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*map(self._close, self._sessions))

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll_interval)
            try:
                await self._look()
                await self._rebalance()
            except Exception as error:  # such as a network volume that is away: what runs goes on
                logs.log("warning", "store not read", reason=getattr(error, "strerror", None), **logs.origin(error))

    async def _look(self) -> None:
        async with self._scanning:
            known = {name: entry.stored for name, entry in self.entries.items()}
            found = await asyncio.to_thread(registry.scan, self._settings.store)
            if found != known:
                await asyncio.sleep(_SETTLE)
                again = await asyncio.to_thread(registry.scan, self._settings.store)
                moving = {name for name in {*found, *again} if found.get(name) != again.get(name)}
                found = {name: found[name] for name in found.keys() - moving}
                found |= {name: known[name] for name in known.keys() & moving}
            self._adopt(found)

    def _adopt(self, found: dict[str, StoredModel], is_first: bool = False) -> None:
        for name in self.entries.keys() - found.keys():
            self.unload(name)
            del self.entries[name]
        for name, stored in sorted(found.items()):
            entry = self.entries.get(name)
            if stored.error and (entry is None or entry.stored.error != stored.error):
                logs.log("error", "model failed", model=name, reason=stored.error)
            entry = self.entries[name] = entry or Entry(stored, required=is_first)
            entry.stored = stored
            entry.failures = {number: each for number, each in entry.failures.items() if number in stored.versions}
            self._review(entry)

    def _review(self, entry: Entry) -> None:
        if entry not in self._changing and not entry.unloaded and self._advance(entry):
            self._changing[entry] = self._spawn(self._change(entry))

    def _advance(self, entry: Entry) -> StoredVersion | None:
        """Drop what the plan drops, and return what it loads."""
        now = time.monotonic()
        running = {number: session.version.stamp for number, session in entry.sessions.items()}
        failed = {number: failure.stamp for number, failure in entry.failures.items() if now < failure.retry_at}
        plan = registry.plan(entry.stored, running, failed)
        for number in plan.drop:
            self._retire(entry.sessions.pop(number))
        entry.loading = plan.load
        return None if plan.load is None else entry.stored.versions[plan.load]

    async def _change(self, entry: Entry) -> None:
        while version := self._advance(entry):
            began = time.monotonic()
            try:
                session = await self._start(entry, version)
            except Exception as error:
                reason = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
                if (old := entry.sessions.get(version.number)) and old.was_overwritten_by(version):
                    self._broken(old, reason)
                self._fail(entry, version, reason, retry=isinstance(error, _NoRoom | Killed))
            else:
                self._promote(entry, session, time.monotonic() - began)
        del self._changing[entry]
        self._spawn(self._rebalance())

    def _promote(self, entry: Entry, session: Session, seconds: float) -> None:
        number, loaded = session.version.number, session.model.loaded
        if old := entry.sessions.get(number):
            self._retire(old)
        entry.sessions[number], entry.required = session, True
        entry.failures.pop(number, None)
        facts = {"providers": loaded.providers, "optimization": loaded.verified.optimization, "workers": session.size}
        logs.log("info", "model ready", **session.labels, **facts, seconds=round(seconds, 2))
        for warning in entry.stored.warnings + loaded.warnings:
            logs.log("warning", "model warning", **session.labels, warning=warning)

    def _fail(self, entry: Entry, version: StoredVersion, reason: str, retry: bool) -> None:
        entry.failures[version.number] = Failure(
            version.stamp, reason, time.monotonic() + _RETRY if retry else math.inf
        )
        logs.log("error", "model failed", model=entry.stored.name, version=str(version.number), reason=reason)

    async def _start(self, entry: Entry, version: StoredVersion) -> Session:
        stored, order = entry.stored, self._budget.order(entry, version)
        async with self._loads:
            session = Session(stored, version, self._settings, order, self._activity, self._broken)
            self._sessions.add(session)
            try:
                async with self._allotting:
                    free = await self._budget.free_memory(self._sessions)
                    if free < footprint(version):
                        raise self._no_room(footprint(version), free)
                    session.spawn(min(self._budget.workers(entry, version), free // footprint(version), _FIRST_WORKERS))
                await session.start()
                if (left := await self._budget.free_memory([*self._sessions])) < 0 and entry.sessions:
                    raise self._no_room(free - left, free)
            except BaseException:
                await self._close(session)
                raise
        return session

    def _no_room(self, needed: int, free: int) -> _NoRoom:
        return _NoRoom(
            f"It does not fit in memory: it needs about {needed >> 20} MiB, and {max(free, 0) >> 20} of the server's "
            f"{self._budget.memory >> 20} MiB are free; raise --memory, or unload a model."
        )

    async def _rebalance(self) -> None:
        """Give each version its share of the cores, as far as memory allows."""
        async with self._allotting:
            for entry in [entry for entry in self.entries.values() if entry not in self._changing]:
                for session in list(entry.sessions.values()):
                    wanted, workers = self._budget.wish(entry), self._budget.workers(entry, session.version)
                    if workers > session.size:
                        free = max(await self._budget.free_memory(self._sessions), 0)
                        workers = min(workers, session.size + free // footprint(session.version))
                    if session in entry.sessions.values():
                        session.scale(workers)
                    session.shortfall = (
                        f"Memory allows {workers} of its {wanted} workers." if workers < wanted else None
                    )

    def _broken(self, session: Session, reason: str) -> None:
        """A version that can no longer serve fails its requests and gives way to the next."""
        number, entry = session.version.number, self.entries.get(session.model.name)
        session.model.queue.close(f"The model {session.model.name!r} has failed: {reason}")
        if entry and entry.sessions.get(number) is session:
            self._fail(entry, session.version, reason, retry=True)
            self._retire(entry.sessions.pop(number))
            self._review(entry)

    def _retire(self, session: Session) -> None:
        async def after_its_requests() -> None:
            await session.model.queue.unused()
            await self._close(session)
            logs.log("info", "model unloaded", **session.labels)
            self._spawn(after_it_has_gone())

        async def after_it_has_gone() -> None:
            resources.release_memory()
            await self._rebalance()

        self._spawn(after_its_requests())

    async def _close(self, session: Session) -> None:
        await session.close()
        self._sessions.discard(session)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=contextvars.Context())  # without the id of a request that caused it
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
