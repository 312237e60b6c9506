"""The server's cores and memory, divided among its models."""

import asyncio
import os
from collections.abc import Iterable, Mapping

import psutil

from seqserve.contracts.messages import Load
from seqserve.contracts.settings import Settings
from seqserve.inference.catalog import Entry
from seqserve.store.registry import StoredVersion
from seqserve.supervisor import resources
from seqserve.supervisor.session import Session

_SERVER_BYTES = 192 * 2**20
_WORKER_BYTES = {"onnx": 48 * 2**20, "torchscript": 192 * 2**20}  # an interpreter and a runtime, without a model
_STATE_SHARE = 0.75  # of a worker's spare memory; the rest is for activations
_MOST_SPARE_THREADS = 4
_LEAST_STATE_BYTES = 32 * 2**20


class Budget:
    def __init__(self, settings: Settings, entries: Mapping[str, Entry]) -> None:
        self.cores = settings.workers or resources.cores()
        self.memory = min(settings.memory or resources.memory_limit(), resources.memory_limit())
        self._entries = entries

    def wish(self, entry: Entry) -> int:
        """How many workers each of a model's versions would have, given the memory."""
        if stated := _stated_workers(entry):
            return stated
        return max(1, int(self._cores(entry) / (entry.stored.config.threads or 1)))

    def workers(self, entry: Entry, version: StoredVersion) -> int:
        """Unless they are stated, a version's workers leave half its memory for state and for its successor."""
        affordable = max(1, int(self._memory(entry) / 2 / footprint(version)))
        return _stated_workers(entry) or min(self.wish(entry), affordable)

    def order(self, entry: Entry, version: StoredVersion) -> Load:
        """What a version's first worker is to load, and with how much of the server."""
        config, memory, workers = entry.stored.config, self._memory(entry), self.workers(entry, version)
        # Spare threads take a second session, and so a second copy of the weights.
        has_spare = config.threads is None and self.cores > 1 and (workers + 1) * footprint(version) <= memory / 2
        unused = (memory - (workers + has_spare) * footprint(version)) / workers
        return Load(
            str(version.folder),
            config.model_dump(mode="json"),
            threads=config.threads or 1,
            state_bytes=config.memory or max(int(unused * _STATE_SHARE), _LEAST_STATE_BYTES),
            spare_threads=min(self.cores, _MOST_SPARE_THREADS) if has_spare else 0,
        )

    async def free_memory(self, sessions: Iterable[Session]) -> int:
        """What is left of the budget. A worker that is still loading counts as if it had finished."""
        warm, promised = [os.getpid()], 0
        for session in sessions:
            warm += [worker.pid for worker in session.processes if worker.load_seconds]
            promised += footprint(session.version) * sum(not worker.load_seconds for worker in session.processes)
        used = await asyncio.to_thread(resources.memory_of, warm)
        return min(self.memory - used, psutil.virtual_memory().available) - promised

    def _cores(self, entry: Entry) -> float:
        """Of each of the model's versions."""
        config, versions = entry.stored.config, len(entry.stored.candidates)
        served = min(versions, config.num_versions) if config.versions == "latest" else versions
        return self._shares().get(entry.stored.name, 1) / max(served, 1)

    def _memory(self, entry: Entry) -> float:
        """Of each of the model's versions, in proportion to its cores."""
        return (self.memory - _SERVER_BYTES) * self._cores(entry) / max(sum(self._shares().values()), 1)

    def _shares(self) -> dict[str, int]:
        wishes = {
            name: (stated := _stated_workers(entry)) and stated * (entry.stored.config.threads or 1)
            for name, entry in self._entries.items()
            if entry.sessions or entry.loading is not None
        }
        return resources.divide(self.cores, wishes)


def footprint(version: StoredVersion) -> int:
    """A worker's memory without decoding state, as far as the files tell."""
    return version.size + _WORKER_BYTES[version.runtime]


def _stated_workers(entry: Entry) -> int | None:
    gpus = max((session.model.loaded.devices for session in entry.sessions.values()), default=0)
    return entry.stored.config.workers or gpus or None
