"""Writing to a folder of users' data, which other processes and replicas may share."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from seqserve.errors import Unavailable
from seqserve.store.durability import fsync

LOCK_TIMEOUT_S = 5.0
_LOCK_POLL_INTERVAL_S = 0.005


@contextmanager
def locked(folder: Path, what: str, deadline: float | None = None) -> Iterator[None]:
    """Make the folder, and be its only writer. An OSError becomes Unavailable, which says `what` is stored there.

    So does a lock that is still another's at the `deadline` of `time.monotonic`, by default in `LOCK_TIMEOUT_S`.
    The wait takes its thread, so call this in one that other work does not need.
    """
    try:
        folder.mkdir(0o770, parents=True, exist_ok=True)
        with (folder / ".lock").open("a") as lock:  # NFS locks only what is open for writing
            if not _acquire(lock, deadline or time.monotonic() + LOCK_TIMEOUT_S):
                raise Unavailable(
                    f"{what} cannot be changed now, since another process keeps their folder locked; "
                    "try again, and look for a replica that is stopped."
                )
            yield
        fsync(folder)
    except OSError as error:
        raise Unavailable(
            f"{what} cannot be stored ({error.strerror}); start the server with a --data-dir that it may write."
        ) from None


def _acquire(lock: IO[str], deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOCK_POLL_INTERVAL_S)
        else:
            return True


def write(path: Path, data: bytes, modified: float | None = None) -> None:
    """Within `locked`. A reader sees all of the file or none, with `modified` as its time."""
    staging = path.with_name(".writing")
    try:
        with staging.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if modified is not None:
            os.utime(staging, (modified, modified))
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
