"""Where the models come from: a folder, or the mirror of a bucket."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol

from seqserve.contracts import addresses
from seqserve.contracts.settings import Settings
from seqserve.store import registry
from seqserve.store.registry import Describe, StoredModel, StoredVersion


class Source(Protocol):
    """`in_use` has the folders of the versions that are in memory or on their way there."""

    is_reachable: bool  # at the last scan

    def scan(self, known: Mapping[str, StoredModel], describe: Describe) -> dict[str, StoredModel]:
        """It blocks. Raises OSError or Unavailable."""

    async def fetch(self, version: StoredVersion, in_use: Collection[Path]) -> StoredVersion:
        """The version with its files on disk. Raises Unavailable, or ModelError where trying again would not help."""

    async def prune(self, in_use: Collection[Path]) -> None:
        """Free what was fetched of versions that have left the store."""

    def close(self) -> None: ...


class Folder:
    is_reachable = True

    def __init__(self, path: Path) -> None:
        self._path = path

    def scan(self, known: Mapping[str, StoredModel], describe: Describe) -> dict[str, StoredModel]:
        try:
            found = registry.scan(self._path, known, describe)
        except OSError:
            self.is_reachable = False
            raise
        self.is_reachable = True
        return found

    async def fetch(self, version: StoredVersion, in_use: Collection[Path]) -> StoredVersion:
        return version

    async def prune(self, in_use: Collection[Path]) -> None:
        pass

    def close(self) -> None:
        pass


def open_source(settings: Settings) -> Source:
    """Raises Unavailable."""
    if isinstance(place := addresses.locate(settings.store), Path):
        return Folder(place)
    from seqserve.buckets.mirror import Mirror

    return Mirror(place, settings.mirror_dir or settings.data_folder / "mirrors", settings.max_mirror_bytes)
