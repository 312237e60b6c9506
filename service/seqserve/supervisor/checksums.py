"""What a version's files held when it loaded.

`chmod` and `chown` move a file's change time, and so does a copy that restores its modification time. Only the content
tells them apart.
"""

import asyncio
import os
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PIECE_BYTES = 1 << 20


class Checksums:
    """They are read in a thread while the workers load, and nothing waits for them until a file is touched."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._closed = threading.Event()
        self._changed = {path: _changed_at(path) for path in paths}
        self._first = asyncio.get_running_loop().run_in_executor(None, self._read_first)

    async def hold(self, descriptors: dict[str, int] | None = None) -> bool:
        """Whether the files at all its paths, or these open ones, have the content that they had."""
        first = await asyncio.shield(self._first)

        def compare() -> bool:
            if descriptors:
                return all(first.get(path, -1) == self._sum(each) for path, each in descriptors.items())
            return all(first.get(path, -1) == self._sum_at(path) for path in self._changed)

        return await asyncio.to_thread(compare)

    def close(self) -> None:
        self._closed.set()

    def _read_first(self) -> dict[str, int]:
        """A file that is touched before it has been read gets none, and counts as changed."""
        sums = ((path, self._sum_at(path)) for path in self._changed)
        return {path: own for path, own in sums if own is not None and _changed_at(path) == self._changed[path]}

    def _sum_at(self, path: str) -> int | None:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            return self._sum(descriptor)
        finally:
            os.close(descriptor)

    def _sum(self, descriptor: int) -> int | None:
        with suppress(OSError):
            checksum = 0
            for offset in range(0, os.fstat(descriptor).st_size, _PIECE_BYTES):
                if self._closed.is_set():
                    return None
                checksum = zlib.crc32(os.pread(descriptor, _PIECE_BYTES, offset), checksum)
            return checksum
        return None


def _changed_at(path: str) -> int | None:
    try:
        return Path(path).stat().st_ctime_ns
    except OSError:
        return None
