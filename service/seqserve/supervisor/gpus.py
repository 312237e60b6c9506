"""A GPU's memory, divided among the workers that the store puts on it."""

import json
import math
from collections.abc import Collection, Iterable

from seqserve.contracts.messages import GpuShare, Loaded
from seqserve.store.config import ModelConfig
from seqserve.store.registry import StoredVersion
from seqserve.supervisor.entry import Entry
from seqserve.telemetry import system

CONTEXT_BYTES = 768 * 2**20  # what a process takes of a GPU before it loads anything


def may_use_gpu(config: ModelConfig, manifest: bytes | None, loaded: Loaded | None) -> bool:
    """Whether the model may run on a GPU, judged by its settings until a version has been loaded."""
    if loaded:
        return bool(loaded.devices)
    is_asked = bool({"auto", "cuda", "tensorrt"} & set(config.providers))
    return is_asked and not (manifest and json.loads(manifest).get("precision") == "int8")


class Gpus:
    """Eager models share evenly what weights and stated budgets leave, or half of it where others load on demand."""

    def __init__(self) -> None:
        self._taken = [gpu.used for gpu in system.visible_gpus()]  # by other programs, as no worker has started

    def share(self, entry: Entry, entries: Collection[Entry]) -> GpuShare:
        """The share of each of this model's workers, on the most crowded of its GPUs. A stated `memory` needs none."""
        if entry.on_demand or entry.stored.config.memory:
            return GpuShare()
        shares = [self._share(device, entries) for device in self._devices(entry.stored.config, entries)]
        return GpuShare(max(each.reserved for each in shares), min(each.fraction for each in shares))

    def _share(self, device: int, entries: Collection[Entry]) -> GpuShare:
        reserved, sharers = sum(self._taken[device : device + 1]), 0
        here = [each for each in entries if device in (each.stored.config.devices or [device])]
        for entry in (each for each in here if not each.on_demand):
            config = entry.stored.config
            workers = math.ceil((config.workers or 1) / (len(config.devices or self._taken) or 1))
            for version in _on_gpu(entry):
                reserved += workers * (CONTEXT_BYTES + version.size + (config.memory or 0))
                sharers += 0 if config.memory else workers
        has_guests = any(any(_on_gpu(each)) for each in here if each.on_demand)
        return GpuShare(reserved, (0.5 if has_guests else 1) / max(sharers, 1))

    def _devices(self, config: ModelConfig, entries: Collection[Entry]) -> Iterable[int]:
        named = {device for each in entries for device in each.stored.config.devices}
        return config.devices or {0, *range(len(self._taken)), *named}


def _on_gpu(entry: Entry) -> Iterable[StoredVersion]:
    """The versions that will serve there, without those that they replace."""
    stored = entry.stored
    numbers = sorted({*entry.sessions, *entry.pending} & {*stored.candidates}, reverse=True)
    if stored.config.versions == "latest" and not stored.config.traffic:
        numbers = numbers[: stored.config.num_versions]
    for version in (stored.versions[number] for number in numbers):
        known = entry.experience(version)
        if may_use_gpu(stored.config, version.manifest, known.loaded if known else None):
            yield version
