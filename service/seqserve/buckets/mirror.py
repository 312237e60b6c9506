"""A bucket as a local store. Listing it costs a few small files, and a version is downloaded when it is to load."""

import asyncio
import fcntl
import hashlib
import itertools
import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from seqserve.buckets import copies, versions
from seqserve.buckets.client import Bucket, BucketError
from seqserve.buckets.outlines import Outlines
from seqserve.buckets.versions import Listed
from seqserve.contracts.addresses import Address
from seqserve.errors import Unavailable
from seqserve.store import registry
from seqserve.store.registry import Describe, File, StoredModel, StoredVersion
from seqserve.telemetry import logs

_STALE = "The bucket cannot be read, so this is the model as it was last mirrored."


class Mirror:
    def __init__(self, address: Address, parent: Path, limit: int) -> None:
        """Raises Unavailable."""
        self.is_reachable = True
        self._bucket = Bucket(address)
        self._stop = threading.Event()
        self._outlined: dict[str, StoredModel] | None = None  # as the registry last read the outlines
        self._listed: dict[Path, Listed] = {}  # by the folder of the version's copy
        try:
            self._root, self._lock = _claim(parent / hashlib.sha256(str(address).encode()).hexdigest()[:16])
            self._outlines, self._copies = Outlines(self._bucket, self._root), copies.Copies(self._root, limit)
        except OSError as error:
            raise Unavailable(
                f"The bucket cannot be mirrored in {parent} ({error.strerror}); give a writable --mirror-dir."
            ) from error

    def scan(self, known: Mapping[str, StoredModel], describe: Describe) -> dict[str, StoredModel]:
        """While the bucket is away, this gives what it last held. Raises Unavailable if that is not known."""
        try:
            self._outlines.update()
        except (BucketError, OSError) as error:
            if self._outlined is None and not self._outlines.versions:
                self.close()
                raise Unavailable(str(error)) from error
            if self.is_reachable:
                logs.log("warning", "store not read", reason=str(error))
            self.is_reachable = False
        else:
            if not self.is_reachable:
                logs.log("info", "store read again")
            self.is_reachable = True
        self._outlined = registry.scan(self._root, self._outlined, describe)
        listed: dict[Path, Listed] = {}
        models = {}
        for name, model in self._outlined.items():
            found = {}
            for number, outline in model.versions.items():
                if version := self._outlines.versions.get((name, outline.folder.name)):
                    found[number] = _as_stored(outline, version)
                    listed[found[number].folder] = version
            arrived = self._outlines.arrived(name, (model.versions[number].folder.name for number in found))
            warnings = model.warnings + [_STALE] * (not self.is_reachable)
            models[name] = replace(model, versions=found, warnings=warnings, arrived=arrived)
        self._listed = listed
        return models

    async def fetch(self, version: StoredVersion, in_use: Collection[Path]) -> StoredVersion:
        """The version with its files on disk. Raises Unavailable, or ModelError where trying again would not help."""
        try:
            if listed := self._listed.get(version.folder):
                if (outage := self._outlines.outage) and not version.folder.exists():
                    raise Unavailable(f"It has not been mirrored yet. {outage}")  # at once, as requests may wait
                download = partial(versions.download, self._bucket, listed, stop=self._stop)
                await self._copies.fetch(version.folder, listed.size, download, in_use)
            return replace(version, files=await asyncio.to_thread(registry.files, version.folder))
        except OSError as error:
            raise Unavailable(f"It cannot be mirrored ({error.strerror}); check --mirror-dir's disk.") from error

    async def prune(self, in_use: Collection[Path]) -> None:
        """Delete the copies of versions that have left the bucket."""
        await self._copies.keep_only({*self._listed, *in_use})

    def close(self) -> None:
        self._stop.set()
        self._lock.close()


def _as_stored(outline: StoredVersion, listed: Listed) -> StoredVersion:
    folder = copies.folder_of(outline.folder, listed.fingerprint)
    files = tuple(File(str(folder / name), item.size) for name, item in listed.files.items())
    digest = hashlib.sha256(f"{outline.digest} {listed.fingerprint}".encode()).hexdigest()
    return replace(outline, folder=folder, files=files, digest=digest, error=listed.fault or outline.error)


def _claim(mirrors: Path) -> tuple[Path, IO[str]]:
    """The first mirror that no other process uses, and its lock. Servers on one machine each keep their own."""
    for number in itertools.count():
        (root := mirrors / str(number)).mkdir(0o700, parents=True, exist_ok=True)
        lock = (root / ".lock").open("a")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
        else:
            break
    return root.absolute(), lock
