"""One version's workers: the first verifies the model, the rest follow, and any that dies or hangs is replaced."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from seqserve.contracts.backend import VersionSnapshot
from seqserve.contracts.messages import Load, Loaded, Report
from seqserve.contracts.settings import Settings
from seqserve.errors import ModelError
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.dispatcher import Dispatcher
from seqserve.scheduler.process import Crashed, Killed, Worker
from seqserve.scheduler.standby import Standby
from seqserve.store.registry import StoredVersion
from seqserve.supervisor.checksums import Checksums
from seqserve.supervisor.mapped import MappedFiles
from seqserve.telemetry import logs, metrics

_MAX_FAILED_STARTS = 3
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 0.1, 10.0  # before a restart, doubling while workers answer nothing
_CHANGED = "Its files changed while it was being served; write a new version instead."

_load_ids = itertools.count(1)


class Session:
    loaded: Loaded  # once `start` has returned

    def __init__(
        self,
        version: StoredVersion,
        snapshot: VersionSnapshot,
        load: Load,
        settings: Settings,
        activity: Activity,
        standby: Standby,
        checksums: Checksums,
        on_broken: Callable[["Session", str], None],
    ) -> None:
        """`load` is for the first worker, which alone gets spare threads."""
        self.version = version
        self.snapshot = replace(snapshot, load_id=next(_load_ids))
        self.load = load
        self.labels = {"model": snapshot.model, "version": snapshot.version}
        self.metrics = metrics.of(snapshot.model, snapshot.version)
        self.dispatcher = Dispatcher(settings, self.metrics, activity)
        self.queue = self.dispatcher.queue
        self.processes: set[Worker] = set()  # those that are loading too
        self.shortfall: str | None = None  # why it has fewer workers than it should
        self.is_yielding = False  # it takes no new requests, since another model waits for its room
        self._settings = settings
        self._standby = standby
        self._on_broken = on_broken
        self._files = MappedFiles(version, checksums)
        self._withheld: list[tuple[Worker, Report]] | None = None  # while the files' content is in doubt
        self._restarters: dict[int, asyncio.Task[None]] = {}  # by worker index
        self._serving: dict[int, Worker] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def size(self) -> int:
        return len(self._restarters)

    def spawn(self, workers: int) -> None:
        """Start the first processes together, so that the others import their libraries while one verifies."""
        for _ in range(workers):
            self._spawn()

    async def start(self, prepare: Callable[[VersionSnapshot], Awaitable[None]]) -> None:
        """Return once the spawned workers are warm and `prepare` is done. Raises ModelError; `close` in any case."""
        preparing = self._task(prepare(self.snapshot))
        spawned = list(self.processes)
        await self._files.read()
        spawned[0], self.loaded = await self._verify(spawned[0])
        self._files.narrow(spawned[0].pid)
        self.load = replace(self.load, verified=self.loaded.verified)
        if self.loaded.devices and not self.snapshot.config["workers"]:
            await asyncio.gather(*map(self._stop, spawned[1:]))
            spawned[1:] = [self._spawn() for _ in range(1, self.loaded.devices)]
        followers = (self._follow(index, worker) for index, worker in enumerate(spawned) if index)
        outcomes = await asyncio.gather(*followers, return_exceptions=True)
        await preparing
        self.snapshot = replace(self.snapshot, state="ready", loaded=self.loaded)
        for index, outcome in enumerate([spawned[0], *outcomes]):
            self._fill(index, outcome if isinstance(outcome, Worker) else None)
        self._task(self._watch())

    def scale(self, workers: int) -> None:
        """Workers that are no longer needed finish their jobs first."""
        for index in range(self.size, workers):
            self._fill(index, None)
        for index in range(workers, self.size):
            restarter = self._restarters.pop(index)
            if worker := self._serving.pop(index, None):
                self.dispatcher.dismiss(worker)
            else:
                restarter.cancel()

    async def close(self) -> None:
        self.queue.close(f"The model {self.snapshot.model!r} has stopped; send the request again.")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *map(self._stop, self.processes), return_exceptions=True)
        for worker in list(self.dispatcher.workers):
            self.dispatcher.remove(worker)
        self._restarters.clear()
        self._files.close()

    def _task(self, work: Awaitable[None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # `start` may have raised another
        return task

    def _spawn(self) -> Worker:
        worker = self._standby.take(self.version.runtime, self.load.threads)
        worker.assign(self._on_report, self.labels)
        self.processes.add(worker)
        return worker

    def _on_report(self, worker: Worker, report: Report) -> None:
        if report.answers or report.streamed:
            self._check_files()
        if self._withheld is None:
            self.dispatcher.on_report(worker, report)
        else:
            self._withheld.append((worker, report))

    def _check_files(self) -> None:
        """Mark the version broken if its files were rewritten, so that no answer from them reaches a caller."""
        if self._files.were_overwritten():
            self._break()
        elif self._files.in_doubt and self._withheld is None:
            self._withheld = []
            self._task(self._compare_files())

    async def _compare_files(self) -> None:
        """A comparison vouches for the reports that came before it, so repeated `chmod`s cannot hold one for ever."""
        while (withheld := self._withheld) is not None:
            earlier = len(withheld)
            if not await self._files.settle_doubts():
                self._break()
            self._withheld = withheld[earlier:] if self._files.in_doubt else None
            for worker, report in withheld[:earlier] if self._files.in_doubt else withheld:
                if worker in self.dispatcher.workers:
                    self.dispatcher.on_report(worker, report)

    def _break(self) -> None:
        self._files.close()
        self._on_broken(self, _CHANGED)

    async def _stop(self, worker: Worker) -> str:
        cause = await worker.stop()
        self.processes.discard(worker)
        return cause

    async def _verify(self, worker: Worker) -> tuple[Worker, Loaded]:
        deaths = 0
        while True:
            try:
                return worker, await worker.load(self.load, self._settings.load_timeout)
            except (Crashed, Killed) as error:
                if (deaths := deaths + 1) == _MAX_FAILED_STARTS:
                    raise
                if isinstance(error, Crashed):  # the next worker tries something plainer
                    self.load = replace(self.load, crashes=self.load.crashes + 1)
                self.processes.discard(worker)
                worker = self._spawn()

    async def _follow(self, index: int, worker: Worker) -> Worker:
        try:
            load = replace(self.load, index=index, spare_threads=0 if index else self.load.spare_threads)
            loaded = await worker.load(load, self._settings.load_timeout)
            if not await asyncio.to_thread(self.version.is_intact):
                raise ModelError(_CHANGED)
            if loaded.providers != self.loaded.providers:
                raise ModelError(f"A worker got the providers {loaded.providers}, unlike the first; check the device.")
        except BaseException:
            await self._stop(worker)
            raise
        return worker

    def _fill(self, index: int, worker: Worker | None) -> None:
        if worker:
            self._enlist(index, worker)
        self._restarters[index] = self._task(self._restart(index, worker))

    def _enlist(self, index: int, worker: Worker) -> None:
        self._serving[index] = worker
        self.dispatcher.add(worker)

    async def _restart(self, index: int, worker: Worker | None) -> None:
        """Keep one worker running, replacing it whenever it ends."""
        pause = _INITIAL_BACKOFF_S
        while worker := worker or await self._replace(index):
            answered = self.dispatcher.answered
            await worker.closed.wait()
            self.dispatcher.remove(worker)
            if not worker.leaving:
                del self._serving[index]
            cause = await self._stop(worker)
            if worker.leaving:
                return
            pause = _INITIAL_BACKOFF_S if self.dispatcher.answered > answered else min(2 * pause, _MAX_BACKOFF_S)
            self.metrics.restarts.inc()
            logs.log("error", "worker died", **self.labels, pid=worker.pid, cause=cause, restart_in=pause)
            await asyncio.sleep(pause)
            worker = None

    async def _replace(self, index: int) -> Worker | None:
        """Start a replacement worker. Returns None if the version has no worker left and can start none."""
        for failures in itertools.count(1):
            try:
                worker = await self._follow(index, self._spawn())
            except ModelError as error:
                logs.log("error", "worker failed to start", **self.labels, reason=str(error))
                if failures >= _MAX_FAILED_STARTS and not self._serving:
                    self._on_broken(self, str(error))
                    break
                await asyncio.sleep(min(_INITIAL_BACKOFF_S * 2 ** min(failures, 16), _MAX_BACKOFF_S))
            else:
                self._enlist(index, worker)
                return worker
        return None

    async def _watch(self) -> None:
        settings = self._settings
        while True:
            await asyncio.sleep(min(0.5, settings.hang_timeout / 8, settings.stall_timeout / 4))
            self._check_files()
            self.queue.fail_stalled(time.monotonic(), settings.stall_timeout)
            for worker in self.dispatcher.overdue() if self._withheld is None else ():
                logs.log("error", "worker hung", **self.labels, pid=worker.pid, jobs=len(worker.jobs))
                worker.hung = not worker.is_suspended  # which would be no fault of its input
                worker.kill()
