"""Which process works on a job. No process ever waits for another.

A claim is the job's highest `claim.N`, which is also its holder's journal. The holder locks that file, so that its
death is seen at once, and keeps touching it, so that a frozen holder is seen too. Another then creates `claim.N+1`.
A holder that wakes after that does no harm, since it writes only to its own journal.
"""

import fcntl
import os
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

STALE_AFTER_S = 15


class Claim:
    def __init__(self, path: Path, file: BinaryIO, crashes: int) -> None:
        self.journal = file
        self.crashes = crashes  # how many holders in a row were lost before they had kept any result
        self._path = path

    def renew(self) -> bool:
        """False once the job is deleted, or another process has taken it over."""
        try:
            os.utime(self._path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return journals(self._path.parent)[-1:] == [self._path]

    def release(self) -> None:
        with suppress(OSError), self.journal:
            if not self.journal.tell():
                self._path.unlink()


class Claimant:
    """One for each process. It times a holder's silence by its own clock, since machines' clocks differ."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[tuple[Path, int], float]] = {}  # by job: its claim's last change, and since when

    def claim(self, folder: Path) -> Claim | None:
        """None while another process holds the job. Raises OSError."""
        earlier = journals(folder)
        with suppress(FileExistsError, FileNotFoundError):
            if earlier and self._is_held(earlier[-1]):
                return None
            crashes = len(list(takewhile(lambda path: not path.stat().st_size, reversed(earlier))))
            path = folder / f"claim.{_number(earlier[-1]) + 1 if earlier else 1}"
            file = path.open("xb", buffering=0)
            with suppress(OSError):  # on a file system without locks, the touches alone hold it
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return Claim(path, file, crashes)
        return None

    def forget(self, folder: Path) -> None:
        self._seen.pop(folder, None)

    def _is_held(self, path: Path) -> bool:
        with path.open("rb") as file:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
            change = path, os.fstat(file.fileno()).st_mtime_ns
        if (seen := self._seen.get(path.parent)) is None or seen[0] != change:
            seen = self._seen[path.parent] = change, time.monotonic()
        return time.monotonic() - seen[1] < STALE_AFTER_S


def journals(folder: Path) -> list[Path]:
    """The oldest first."""
    return sorted(folder.glob("claim.*"), key=_number)


def _number(path: Path) -> int:
    return int(path.suffix[1:])
