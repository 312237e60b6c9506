"""The versions that have been downloaded, within a limit on disk. Those used longest ago make room."""

import asyncio
import os
import shutil
import uuid
from collections.abc import Callable, Collection
from pathlib import Path

from seqserve.errors import ModelError, Unavailable

_SCRATCH = ".scratch"  # downloads that have not finished, and copies that are being deleted


class DiskFull(Unavailable):
    """There will be room once other versions leave memory."""


def folder_of(outline: Path, fingerprint: str) -> Path:
    """Hidden from the registry, and beside the model's settings. Other content gets another folder."""
    return outline.with_name(f".copy-{outline.name}-{fingerprint}")


class Copies:
    """It is used on the event loop, so that no copy is chosen for deletion just as a load begins to read it."""

    def __init__(self, root: Path, limit: int) -> None:
        self._scratch, self._limit = root / _SCRATCH, limit
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        oldest_first = sorted(root.glob("*/.copy-*"), key=lambda folder: folder.stat().st_mtime_ns)
        self._sizes = {folder: _size(folder) for folder in oldest_first}  # unfinished downloads too
        self._downloads: dict[Path, asyncio.Task[None]] = {}

    async def fetch(self, folder: Path, size: int, fill: Callable[[Path], None], in_use: Collection[Path]) -> None:
        """Have `fill` make the copy, unless it is there. Raises DiskFull, OSError, or what `fill` raises."""
        if folder not in self._downloads:
            if folder in self._sizes and folder.exists():
                self._sizes[folder] = self._sizes.pop(folder)
                os.utime(folder)  # so that the order outlasts a restart
                return
            self._sizes.pop(folder, None)
            discarded = self._discard(self._to_make_room(size, in_use))
            self._sizes[folder] = size
            download = self._downloads[folder] = asyncio.create_task(self._download(folder, fill, discarded))
            download.add_done_callback(lambda _: download.cancelled() or download.exception())  # if nobody waits
        await asyncio.shield(self._downloads[folder])

    async def keep_only(self, wanted: Collection[Path]) -> None:
        if unwanted := [folder for folder in self._sizes if folder not in wanted and folder not in self._downloads]:
            await asyncio.to_thread(_delete, self._discard(unwanted))

    def _to_make_room(self, size: int, in_use: Collection[Path]) -> list[Path]:
        sizes = f"It takes {size / 2**20:.1f} MiB of disk, and the mirror may take {self._limit / 2**20:.1f} MiB"
        if size > self._limit:
            raise ModelError(f"{sizes}; raise --max-mirror-bytes.")
        excess, chosen = sum(self._sizes.values()) + size - self._limit, []
        for folder, taken in self._sizes.items():
            if excess > 0 and folder not in in_use and folder not in self._downloads:
                chosen.append(folder)
                excess -= taken
        if excess > 0:
            raise DiskFull(f"{sizes}, with the versions that are in use; raise --max-mirror-bytes.")
        return chosen

    def _discard(self, folders: list[Path]) -> list[Path]:
        """Renaming is quick, and leaves no half of a copy if the server is killed."""
        for folder in folders:
            del self._sizes[folder]
        return [folder.rename(self._scratch / uuid.uuid4().hex) for folder in folders if folder.exists()]

    async def _download(self, folder: Path, fill: Callable[[Path], None], discarded: list[Path]) -> None:
        def work() -> None:
            _delete(discarded)
            (staging := self._scratch / uuid.uuid4().hex).mkdir()
            try:
                fill(staging)
                staging.rename(folder)
            finally:
                _delete([staging])

        try:
            await asyncio.to_thread(work)
        except BaseException:
            del self._sizes[folder]
            raise
        finally:
            del self._downloads[folder]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _delete(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
