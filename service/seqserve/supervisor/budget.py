"""The server's cores and memory, divided among its models."""

from collections.abc import Mapping

from seqserve.contracts.messages import Load
from seqserve.contracts.settings import Settings
from seqserve.store.registry import StoredVersion
from seqserve.supervisor import resources
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.gpus import Gpus

_MIN_STATE_BYTES = 32 * 2**20
_AMPLE_STATE_BYTES = 512 * 2**20  # with less, a small model runs fewer rows at a time than it could
_SERVER_BYTES = 192 * 2**20
_WORKER_BYTES = {"onnx": 64 * 2**20, "torchscript": 352 * 2**20}  # an interpreter and a runtime, without a model
_STATE_SHARE = 0.75  # of a worker's spare memory; the rest is for activations
_MAX_SPARE_THREADS = 4


class Budget:
    """Eager models share the cores and the memory, of which they leave half where others load on demand."""

    def __init__(self, settings: Settings, entries: Mapping[str, Entry]) -> None:
        self.cores = settings.workers or resources.cores()
        self.memory = min(settings.memory or resources.memory_limit(), resources.memory_limit())
        self._entries = entries
        self._settings = settings
        self._gpus = Gpus()

    @property
    def _workers_memory(self) -> int:
        """The count of front ends is settled only once the store has been read."""
        frontends = self._settings.frontends or 1
        return self.memory - _SERVER_BYTES * (1 if frontends == 1 else 1 + frontends)

    def target(self, entry: Entry) -> int:
        """How many workers each of a model's versions would have, given the memory."""
        if stated := _stated_workers(entry):
            return stated
        return 1 if entry.on_demand else max(1, int(self._cores(entry) / (entry.stored.config.threads or 1)))

    def workers(self, entry: Entry, version: StoredVersion) -> int:
        """Unless they are stated, a version's workers leave half its memory for state and for its successor."""
        if entry.on_demand or _stated_workers(entry):
            return self.target(entry)
        return min(self.target(entry), max(1, int(self._memory(entry) / 2 / footprint(entry, version))))

    def load(self, entry: Entry, version: StoredVersion) -> Load:
        """What a version's first worker is to load, and with how much of the server."""
        config, size = entry.stored.config, footprint(entry, version)
        stated = int(config.memory or 0)
        load = Load(str(version.folder), config.model_dump(mode="json"), config.threads or 1, stated)
        load.gpu = self._gpus.share(entry, self._entries.values())
        if known := entry.experience(version):
            load.verified = known.loaded.verified
        if entry.on_demand:  # its state is reserved for as long as it is loaded, on a GPU too
            roomy = min(max(version.size, self._uncontested_state(size)), (self._workers_memory - size) // 2)
            load.state_bytes = load.config["memory"] = stated or max(roomy, _MIN_STATE_BYTES)
            return load
        memory, workers = self._memory(entry), self.workers(entry, version)
        # Spare threads take a second session, and so a second copy of the weights.
        has_spare = config.threads is None and self.cores > 1 and (workers + 1) * size <= memory / 2
        unused = (memory - (workers + has_spare) * size) / workers
        load.state_bytes = stated or max(int(unused * _STATE_SHARE), _MIN_STATE_BYTES)
        load.spare_threads = min(self.cores, _MAX_SPARE_THREADS) if has_spare else 0
        return load

    def _uncontested_state(self, footprint: int) -> int:
        """What an on-demand worker can have, if half the memory is to hold one of every model on every core."""
        share = self._workers_memory / 2 / max(len(self._entries), 1) / self.cores
        return min(int((share - footprint) * _STATE_SHARE), _AMPLE_STATE_BYTES)

    def _cores(self, entry: Entry) -> float:
        """The cores for each of the model's versions."""
        config, versions = entry.stored.config, len(entry.stored.candidates)
        served = min(versions, config.num_versions) if config.versions == "latest" and not config.traffic else versions
        return self._shares().get(entry.stored.name, 1) / max(served, 1)

    def _memory(self, entry: Entry) -> float:
        """The memory for each of the model's versions, in proportion to its cores."""
        total = self._workers_memory / (2 if any(each.on_demand for each in self._entries.values()) else 1)
        return total * self._cores(entry) / max(sum(self._shares().values()), 1)

    def _shares(self) -> dict[str, int]:
        stated = {
            name: (workers := _stated_workers(entry)) and workers * (entry.stored.config.threads or 1)
            for name, entry in self._entries.items()
            if not entry.on_demand and (entry.sessions or entry.pending)
        }
        return resources.divide(self.cores, stated)


def footprint(entry: Entry, version: StoredVersion) -> int:
    """A worker's memory without decoding state: as measured, or else estimated from the files' sizes."""
    known = entry.experience(version)
    return max(version.size + _WORKER_BYTES[version.runtime], known.worker_bytes if known else 0)


def _stated_workers(entry: Entry) -> int | None:
    gpus = max((session.loaded.devices for session in entry.sessions.values()), default=0)
    return entry.stored.config.workers or gpus or None
