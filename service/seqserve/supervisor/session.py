"""One version's workers: the first verifies the model, the rest follow, and any that dies or hangs is replaced."""

import asyncio
import itertools
from collections.abc import Callable

from msgspec.structs import replace

from seqserve.contracts.messages import Load, Loaded
from seqserve.contracts.settings import Settings
from seqserve.errors import ModelError
from seqserve.inference import decoding
from seqserve.inference.model import GeneratingModel, Model
from seqserve.scheduler.activity import Activity
from seqserve.scheduler.dispatcher import Dispatcher
from seqserve.scheduler.process import Crashed, Killed, Worker
from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.telemetry import logs
from seqserve.telemetry.metrics import VersionMetrics

_MOST_FAILED_STARTS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0  # seconds before a restart, doubling while workers answer nothing


class Session:
    model: Model  # once `start` has returned

    def __init__(
        self,
        stored: StoredModel,
        version: StoredVersion,
        settings: Settings,
        order: Load,
        activity: Activity,
        on_broken: Callable[["Session", str], None],
    ) -> None:
        self.version = version
        self.shortfall: str | None = None  # why it has fewer workers than it should
        self.processes: set[Worker] = set()  # those that are loading too
        self._stored = stored
        self._settings = settings
        self._on_broken = on_broken
        self.labels = {"model": stored.name, "version": str(version.number)}
        self._metrics = VersionMetrics(stored.name, str(version.number))
        self.dispatcher = Dispatcher(settings, self._metrics, activity)
        self._order = order  # for the first worker, which alone gets spare threads
        self._keepers: dict[int, asyncio.Task[None]] = {}  # by worker index
        self._serving: dict[int, Worker] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def size(self) -> int:
        return len(self._keepers)

    def was_overwritten_by(self, version: StoredVersion) -> bool:
        """Workers map their weights, so a file that is rewritten in place would change their answers."""
        return any(worker.has_mapped(version.rewritten_since(self.version)) for worker in self.processes)

    def spawn(self, workers: int) -> None:
        """Start the first processes together, so that the others import their libraries while one verifies."""
        for _ in range(workers):
            self._spawn()

    async def start(self) -> None:
        """Return once the spawned workers are warm. Raises ModelError; call `close` in any case."""
        spawned = list(self.processes)
        spawned[0], loaded = await self._verify(spawned[0])
        self._order = replace(self._order, verified=loaded.verified)
        if loaded.devices and not self._stored.config.workers:
            await asyncio.gather(*map(self._stop, spawned[1:]))
            spawned[1:] = [self._spawn() for _ in range(1, loaded.devices)]
        self.model = Model(
            self._stored.name, str(self.version.number), self._stored.config, loaded, self.dispatcher.queue
        )
        followers = (self._follow(index, worker) for index, worker in enumerate(spawned) if index)
        text, *outcomes = await asyncio.gather(self._read_tokenizer(), *followers, return_exceptions=True)
        if isinstance(text, BaseException):
            raise text
        for index, outcome in enumerate([spawned[0], *outcomes]):
            self._start_keeper(index, outcome if isinstance(outcome, Worker) else None)
        self._tasks.add(asyncio.create_task(self._watch()))

    def scale(self, workers: int) -> None:
        """Workers that are no longer wanted finish their jobs first."""
        for index in range(self.size, workers):
            self._start_keeper(index, None)
        for index in range(workers, self.size):
            keeper = self._keepers.pop(index)
            if worker := self._serving.pop(index, None):
                self.dispatcher.dismiss(worker)
            else:
                keeper.cancel()

    async def close(self) -> None:
        self.dispatcher.queue.close(f"The model {self._stored.name!r} has stopped; send the request again.")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *map(self._stop, self.processes), return_exceptions=True)
        for worker in list(self.dispatcher.workers):
            self.dispatcher.remove(worker)
        self._tasks.clear()  # their tracebacks would keep this session, and so its tokenizer
        self._keepers.clear()
        self._metrics.close()

    def _spawn(self) -> Worker:
        worker = Worker(self.version.runtime, self._order.threads, self.dispatcher.on_report, **self.labels)
        self.processes.add(worker)
        return worker

    async def _stop(self, worker: Worker) -> str:
        cause = await worker.stop()
        self.processes.discard(worker)
        return cause

    async def _verify(self, worker: Worker) -> tuple[Worker, Loaded]:
        deaths = 0
        while True:
            try:
                return worker, await worker.load(self._order, self._settings.load_timeout)
            except (Crashed, Killed) as error:
                if (deaths := deaths + 1) == _MOST_FAILED_STARTS:
                    raise
                if isinstance(error, Crashed):  # the next worker tries something plainer
                    self._order = replace(self._order, crashes=self._order.crashes + 1)
                self.processes.discard(worker)
                worker = self._spawn()

    async def _read_tokenizer(self) -> None:
        if self.model.loaded.manifest is not None:
            self.model = await asyncio.to_thread(GeneratingModel, self.model, self.version.folder)
            decoding.check_defaults(self.model, self._settings.max_beams)

    async def _follow(self, index: int, worker: Worker) -> Worker:
        try:
            order = replace(self._order, index=index, spare_threads=0 if index else self._order.spare_threads)
            loaded = await worker.load(order, self._settings.load_timeout)
            if loaded.manifest != self.model.loaded.manifest:
                raise ModelError("Its files changed while it was being served; write a new version instead.")
            if loaded.providers != self.model.loaded.providers:
                raise ModelError(f"A worker got the providers {loaded.providers}, unlike the first; check the device.")
        except BaseException:
            await self._stop(worker)
            raise
        return worker

    def _start_keeper(self, index: int, worker: Worker | None) -> None:
        if worker:
            self._enlist(index, worker)
        self._keepers[index] = keeper = asyncio.create_task(self._keep(index, worker))
        self._tasks.add(keeper)
        keeper.add_done_callback(self._tasks.discard)

    def _enlist(self, index: int, worker: Worker) -> None:
        self._serving[index] = worker
        self.dispatcher.add(worker)

    async def _keep(self, index: int, worker: Worker | None) -> None:
        """Hold one place filled."""
        pause = _FIRST_PAUSE
        while worker := worker or await self._replace(index):
            answered = self.dispatcher.answered
            await worker.closed.wait()
            self.dispatcher.remove(worker)
            if not worker.leaving:
                del self._serving[index]
            cause = await self._stop(worker)
            if worker.leaving:
                return
            pause = _FIRST_PAUSE if self.dispatcher.answered > answered else min(2 * pause, _LONGEST_PAUSE)
            self._metrics.restarts.inc()
            logs.log("error", "worker died", **self.labels, pid=worker.pid, cause=cause, restart_in=pause)
            await asyncio.sleep(pause)
            worker = None

    async def _replace(self, index: int) -> Worker | None:
        """None where the version has no worker left and can start none."""
        for failures in itertools.count(1):
            try:
                worker = await self._follow(index, self._spawn())
            except ModelError as error:
                logs.log("error", "worker failed to start", **self.labels, reason=str(error))
                if failures >= _MOST_FAILED_STARTS and not self._serving:
                    self._on_broken(self, str(error))
                    break
                await asyncio.sleep(min(_FIRST_PAUSE * 2 ** min(failures, 16), _LONGEST_PAUSE))
            else:
                self._enlist(index, worker)
                return worker
        return None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(min(0.5, self._settings.hang_timeout / 8))
            for worker in self.dispatcher.overdue():
                logs.log("error", "worker hung", **self.labels, pid=worker.pid, jobs=len(worker.tasks))
                worker.hung = not worker.is_suspended  # which would be no fault of its input
                worker.kill()
