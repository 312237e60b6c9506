"""Bring a version's files onto the disk before it loads. On-demand models leave memory if they hold the room."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from seqserve.buckets.copies import DiskFull
from seqserve.store.registry import StoredVersion
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.memory import Memory, Resident
from seqserve.supervisor.sources import Source

_POLL_INTERVAL_S = 0.05


class Fetcher:
    def __init__(
        self, source: Source, entries: Mapping[str, Entry], memory: Memory, evict: Callable[[Resident, str], None]
    ) -> None:
        self._source, self._entries, self._memory, self._evict = source, entries, memory, evict
        self._short_of_room: set[Entry] = set()

    async def fetch(self, entry: Entry, version: StoredVersion) -> StoredVersion:
        """Raises Unavailable, or ModelError where trying again would not help."""
        while True:
            try:
                return await self._source.fetch(version, self._in_use())
            except DiskFull:
                if not self._make_room(entry):
                    raise
            self._short_of_room.add(entry)
            try:
                await asyncio.sleep(_POLL_INTERVAL_S)
            finally:
                self._short_of_room.discard(entry)

    async def prune(self) -> None:
        await self._source.prune(self._in_use())

    def _in_use(self) -> set[Path]:
        entries = self._entries.values()
        loading = (each.stored.versions.get(each.loading) for each in entries if each.loading is not None)
        return {version.folder for version in (*loading, *(each.version for each in self._memory.residents)) if version}

    def _make_room(self, newcomer: Entry) -> bool:
        """Evict the model that was used longest ago, unless another is leaving. Returns whether waiting may help."""
        residents = self._memory.residents.values()
        if any(each.session.snapshot.state == "ready" and not each.is_serving for each in residents):
            return True
        if evictable := [each for each in residents if each.is_evictable and each.is_serving]:
            self._evict(min(evictable, key=lambda each: (not each.is_idle, each.session.queue.last_used)), "disk")
            return True
        others = (each for each in self._entries.values() if each is not newcomer and each not in self._short_of_room)
        return any(each.on_demand and each.loading is not None for each in others)
