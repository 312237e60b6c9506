"""When a model came into a store, which every server that reads the store finds alike."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
# From statx(2), which Python does not wrap.
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80


def of(model: Path, versions: Iterable[Path]) -> float:
    """When its folder was made. Where the file system does not record that, when its oldest version came.

    Modification times would not do, since a copy may keep them.
    """
    with suppress(OSError):
        return _birth_time(model) or min(each.lstat().st_ctime for each in (model, *versions))
    return 0


def _birth_time(path: Path) -> float:
    if (statx := getattr(_LIBC, "statx", None)) is None:
        return float(getattr(path.lstat(), "st_birthtime", 0))
    found = ctypes.create_string_buffer(_STATX_BYTES)
    if statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return 0
    (mask,), (seconds, nanoseconds) = struct.unpack_from("I", found), struct.unpack_from("qI", found, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) if mask & _STATX_BTIME else 0
