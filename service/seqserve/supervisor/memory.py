"""Account for the server's memory, and evict models when it runs short."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from seqserve.errors import ModelError
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.gpus import CONTEXT_BYTES, may_use_gpu
from seqserve.supervisor.session import Session
from seqserve.telemetry import logs, system

_HEADROOM_SHARE = 0.1  # of the budget, which on-demand models leave for tokenizers and requests
_WORKING_MEMORY_FACTOR = 4 / 3  # a step's working memory, with its state
_DRAIN_AFTER_S = 1.0  # a load waits this long for a model to fall idle; then a busy one is drained
_MEMORY_WAIT_S = 5.0  # a small model waits this long for requests or a draining version to free memory
_HIGH_WATERMARK = 0.95  # of the budget
_MIN_GROWTH_BYTES = 64 * 2**20  # a worker that has grown by less is not ended to free memory


class NoRoom(ModelError):
    pass


@dataclass
class Resident:
    """A session that is loading, serving, or finishing its last requests."""

    entry: Entry
    session: Session
    footprint: int  # of each worker, without state

    @property
    def is_serving(self) -> bool:
        return self.entry.sessions.get(self.session.version.number) is self.session

    @property
    def is_evictable(self) -> bool:
        return self.entry.on_demand or self.session.version.number in self.entry.held

    @property
    def is_awaited(self) -> bool:
        """Whether requests are about to enter it. Those that wait for its successor are not, and may need its room."""
        number = self.session.version.number
        return bool(self.entry.demand[number]) and not (self.is_serving and number in self.entry.pending)

    @property
    def is_idle(self) -> bool:
        is_awaited = self.is_awaited and not self.session.is_yielding
        return not (self.session.queue.is_used or is_awaited)

    @property
    def worker_bytes(self) -> int:
        """What each worker counts as. An on-demand model's state is reserved, so that its neighbours cannot take it."""
        has_state = self.entry.on_demand and self.session.snapshot.manifest
        return self.footprint + (int(self.session.load.state_bytes * _WORKING_MEMORY_FACTOR) if has_state else 0)

    @property
    def gpu_bytes(self) -> int:
        """The same on a GPU; 0 for a model that is known to use none."""
        if not may_use_gpu(self.entry.stored.config, self.session.snapshot.manifest, self.session.snapshot.loaded):
            return 0
        return CONTEXT_BYTES + self.session.version.size + self.worker_bytes - self.footprint

    def held(self, sizes: dict[int, int]) -> int:
        """Its workers' memory, given their sizes now. One that is still loading counts as if it had finished."""
        return sum(
            max(sizes.get(worker.pid, 0), self.worker_bytes if self.entry.on_demand or not worker.load_seconds else 0)
            for worker in self.session.processes
        )


class Memory:
    def __init__(self, budget: int, evict: Callable[[Resident, str], None]) -> None:
        self.budget = budget
        self.residents: dict[Session, Resident] = {}
        self.process_ids = {os.getpid()}  # of the server, without its workers
        self._evict = evict

    async def free(self, on_demand: bool = False) -> int:
        """What is left of the budget."""
        return self._free(await self._measure(), on_demand)

    async def make_room(self, newcomer: Resident) -> int:
        """Evict until one of its workers fits, and return the free memory. One caller at a time. Raises NoRoom."""
        needed, on_demand, drain_at = newcomer.worker_bytes, newcomer.entry.on_demand, time.monotonic() + _DRAIN_AFTER_S
        give_up_at = time.monotonic() + (_MEMORY_WAIT_S if on_demand and needed < self.budget / 2 else 0)
        try:
            while True:
                sizes = await self._measure()
                others = [each for each in self.residents.values() if each.is_evictable and each.session.processes]
                free = self._free(sizes, on_demand)
                if free >= needed:
                    if not (others := self._short_of_gpu(newcomer, others)):
                        return free
                elif free + sum(each.held(sizes) for each in others) < needed:
                    if time.monotonic() >= give_up_at:
                        raise self.no_room(needed, free)
                    others = []
                if self._evict_or_drain(others, time.monotonic() > drain_at):
                    drain_at = time.monotonic() + _DRAIN_AFTER_S
                await asyncio.sleep(0.02)
        finally:
            for resident in self.residents.values():
                if resident.session.is_yielding:
                    resident.session.is_yielding = False
                    resident.entry.waiters.wake()

    def no_room(self, needed: int, free: int) -> NoRoom:
        return NoRoom(
            f"It does not fit in memory: it needs about {needed >> 20} MiB, and {max(free, 0) >> 20} of the server's "
            f"{self.budget >> 20} MiB are free; raise --memory, or unload a model."
        )

    async def guard(self) -> None:
        """Stay below the budget, since a container that runs out of memory is killed whole."""
        while True:
            await asyncio.sleep(0.1)
            residents = list(self.residents.values())
            workers = [worker for each in residents for worker in each.session.processes]
            if not any(worker.busy_since for worker in workers):
                continue
            # Only anonymous memory can exhaust the budget, and it is quick to measure.
            grown = {worker: system.private_memory(worker.pid) for worker in workers}
            if sum(grown.values()) + sum(map(system.private_memory, self.process_ids)) < self.budget * _HIGH_WATERMARK:
                continue
            growth = {worker: size - worker.warm_bytes for worker, size in grown.items() if worker.warm_bytes}
            if idle := [each for each in residents if each.is_evictable and each.is_serving and each.is_idle]:
                self._evict(min(idle, key=_last_used), "memory")
            elif growth and growth[worker := max(growth, key=growth.__getitem__)] > _MIN_GROWTH_BYTES:
                logs.log("error", "worker over budget", pid=worker.pid, grown_bytes=growth[worker])
                worker.kill()

    def _evict_or_drain(self, others: list[Resident], is_impatient: bool) -> bool:
        """Evict the least recently used idle model. If all stay busy, drain one more of them."""
        if any(each.session.snapshot.state == "ready" and not each.is_serving and each.is_idle for each in others):
            return False  # a model is already being evicted
        serving = sorted((each for each in others if each.is_serving), key=_last_used)
        if idle := next((each for each in serving if each.is_idle), None):
            self._evict(idle, "memory")
        elif is_impatient:
            for each in serving:
                if not (each.session.is_yielding or each.is_awaited):
                    each.session.is_yielding = True
                    return True
        return False

    def _short_of_gpu(self, newcomer: Resident, others: list[Resident]) -> list[Resident]:
        """The models whose eviction would make room on the GPUs; none if there is room already."""
        rivals = [each for each in others if each.gpu_bytes]
        if not rivals or not newcomer.gpu_bytes:
            return []
        if (free := system.free_gpu_memory(newcomer.entry.stored.config.devices)) is None:
            return []
        loading = [each for each in rivals if each.session.snapshot.state != "ready"]
        unallocated = sum(each.worker_bytes - each.footprint for each in rivals if each not in loading)
        promised = sum(each.gpu_bytes for each in loading) + unallocated
        return rivals if free - promised < newcomer.gpu_bytes else []

    def _free(self, sizes: dict[int, int], on_demand: bool) -> int:
        residents = self.residents.values()
        own = sum(sizes.get(process_id, 0) for process_id in self.process_ids)
        taken = sum(sizes.get(worker.pid, 0) for each in residents for worker in each.session.processes)
        held = sum(each.held(sizes) for each in residents)
        budget = int(self.budget * (1 - _HEADROOM_SHARE)) if on_demand else self.budget
        return min(budget - own, psutil.virtual_memory().available + taken) - held

    async def _measure(self) -> dict[int, int]:
        process_ids = [*self.process_ids, *(each.pid for session in self.residents for each in session.processes)]
        return await asyncio.to_thread(lambda: {each: system.memory([each]) for each in process_ids})


def _last_used(resident: Resident) -> float:
    return resident.session.queue.last_used
