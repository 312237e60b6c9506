"""Workers read weights straight from their files, so a file that is rewritten in place would change their answers."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from seqserve.store.registry import StoredVersion
from seqserve.supervisor.checksums import Checksums


class MappedFiles:
    """Open it before the workers load. A write moves a file's times before its content, so none goes unseen."""

    def __init__(self, version: StoredVersion, checksums: Checksums) -> None:
        self.in_doubt: dict[str, int] = {}  # descriptors, by path, of files whose content has yet to be compared
        self._version, self._checksums = version, checksums
        self._sums: dict[str, int | None] = {}
        self._paths: dict[int, str] = {}
        self._seen: dict[int, os.stat_result] = {}  # by descriptor
        for file in version.files:
            with suppress(OSError):
                descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
                self._seen[descriptor], self._paths[descriptor] = os.fstat(descriptor), file.path

    async def read(self) -> None:
        """Note their content. Workers load after this, so that a change at any later time shows against it."""
        self._sums = await asyncio.to_thread(self._checksums.read, self._version)

    def narrow(self, process_id: int) -> None:
        """Watch only the files that this worker has mapped, where the system tells."""
        with suppress(OSError):
            mappings = Path(f"/proc/{process_id}/maps").read_bytes().splitlines()
            inodes = {int(line.split()[4]) for line in mappings}
            for descriptor in [each for each, status in self._seen.items() if status.st_ino not in inodes]:
                del self._seen[descriptor]
                os.close(descriptor)

    def were_overwritten(self) -> bool:
        """Whether their times and sizes prove it. It notes those that they leave `in_doubt`."""
        for descriptor, before in self._seen.items():
            try:
                now = os.fstat(descriptor)
            except OSError:  # its volume is away, and a worker that misses a page dies
                continue
            if now.st_mtime_ns != before.st_mtime_ns or now.st_size != before.st_size:
                return True
            if now.st_ctime_ns != before.st_ctime_ns:
                if _attributes(now) == _attributes(before):  # a copy that restored the time, or an idle chmod
                    self.in_doubt[self._paths[descriptor]] = descriptor
                self._seen[descriptor] = now
        return False

    async def settle_doubts(self) -> bool:
        """Whether the files that are `in_doubt` still have their content. Any that is touched meanwhile stays so."""
        doubted, self.in_doubt = self.in_doubt, {}
        for path, descriptor in doubted.items():
            if await asyncio.to_thread(self._checksums.of_open_file, descriptor) != self._sums[path]:
                return False
        return not self.were_overwritten()

    def close(self) -> None:
        self.in_doubt = {}
        while self._seen:
            os.close(self._seen.popitem()[0])


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_nlink, status.st_uid, status.st_gid
