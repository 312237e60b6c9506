"""Writing to a folder of users' data, which other processes and replicas may share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seqserve.errors import Unavailable


@contextmanager
def locked(folder: Path, what: str) -> Iterator[None]:
    """Make the folder, and be its only writer. An OSError becomes Unavailable, which says `what` is stored there."""
    try:
        folder.mkdir(0o770, parents=True, exist_ok=True)
        with (folder / ".lock").open("a") as lock:  # NFS locks only what is open for writing
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unavailable(
            f"{what} cannot be stored ({error.strerror}); start the server with a --data-dir that it may write."
        ) from None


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
