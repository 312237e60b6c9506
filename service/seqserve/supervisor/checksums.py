"""What the files of loaded versions hold, to tell a `chmod` or a `chown` from an overwrite.

Those move only a file's change time, and so does a copy that keeps its size and restores its modification time. A
version's digest therefore leaves that time out, and changes where reading the files again shows other content.
"""

import hashlib
import os
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from seqserve.store import registry
from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor import scores

_PIECE_BYTES = 1 << 20


class _Reading(Struct):
    key: str  # of the files' names, sizes and modification times
    changed: list[int]  # each file's change time, from just before it was read
    sums: list[int | None]  # None for a file that cannot be read
    first: list[int | None]  # the sums of the first reading that had this key
    is_saved: bool


class Checksums:
    """Its methods block. Only versions that have been loaded or scored are read, since nothing rests on the others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._readings: dict[Path, _Reading] = {}  # by the version's folder
        self._closed = threading.Event()

    def read(self, version: StoredVersion) -> dict[str, int | None]:
        """Each file's checksum now, by its path. One that has not been touched since its last reading is not read."""
        sums = self._update(version, self._known(version)).sums
        return {file.path: each for file, each in zip(version.files_and_probes, sums, strict=True)}

    def save(self, version: StoredVersion) -> None:
        """Keep its reading on disk, so that a score can still be trusted after a restart."""
        if reading := self._known(version):
            reading.is_saved = True
            scores.write(self._folder, reading.key, reading)

    def revise(self, models: Mapping[str, StoredModel]) -> dict[str, StoredModel]:
        """The models, with another digest for each version that has been overwritten under its old sizes and times."""
        folders = {version.folder for model in models.values() for version in model.versions.values()}
        for folder in set(self._readings) - folders:
            del self._readings[folder]
        return {
            name: replace(model, versions={n: self._revised(each, model) for n, each in model.versions.items()})
            for name, model in models.items()
        }

    def of_open_file(self, descriptor: int) -> int | None:
        with suppress(OSError):
            checksum = 0
            for offset in range(0, os.fstat(descriptor).st_size, _PIECE_BYTES):
                if self._closed.is_set():
                    return None
                checksum = zlib.crc32(os.pread(descriptor, _PIECE_BYTES, offset), checksum)
            return checksum
        return None

    def close(self) -> None:
        """End any reading early."""
        self._closed.set()

    def _revised(self, version: StoredVersion, model: StoredModel) -> StoredVersion:
        known = self._known(version)
        if known is None and model.examples:
            known = scores.read(self._folder, _key(version), _Reading)
        if known is None or (reading := self._update(version, known)).sums == reading.first:
            return version
        return replace(version, digest=hashlib.sha256(ascii((version.digest, reading.sums)).encode()).hexdigest())

    def _known(self, version: StoredVersion) -> _Reading | None:
        reading = self._readings.get(version.folder)
        return reading if reading and reading.key == _key(version) else None

    def _update(self, version: StoredVersion, known: _Reading | None) -> _Reading:
        paths = [Path(file.path) for file in version.files_and_probes]
        changed = [registry.stat(path).changed for path in paths]
        sums = [
            known.sums[at] if known and known.changed[at] == changed[at] else self._of_file(path)
            for at, path in enumerate(paths)
        ]
        first, is_saved = (known.first, known.is_saved) if known else (sums, False)
        reading = _Reading(_key(version), changed, sums, first, is_saved)
        self._readings[version.folder] = reading
        if reading.is_saved and reading != known and not self._closed.is_set():
            self.save(version)
        return reading

    def _of_file(self, path: Path) -> int | None:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            return self.of_open_file(descriptor)
        finally:
            os.close(descriptor)


def _key(version: StoredVersion) -> str:
    return hashlib.sha256(ascii(version.files_and_probes).encode()).hexdigest()
