"""Versions' scores on disk, and the checksums of what was scored, so that a restart loads no old version again."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from seqserve.errors import Unavailable
from seqserve.store import folders

FOLDER_NAME = "scores"  # in the data folder

_MAX_FILES = 8192

_Record = TypeVar("_Record", bound=msgspec.Struct)


def read(folder: Path, key: str, kind: type[_Record]) -> _Record | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / f"{key}.json").read_bytes(), type=kind)
    return None


def write(folder: Path, key: str, record: msgspec.Struct) -> None:
    """A failure is ignored, since it only costs time."""
    with suppress(Unavailable), folders.locked(folder, "Scores"):
        folders.write(folder / f"{key}.json", msgspec.json.encode(record))
        for path in sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)[:-_MAX_FILES]:
            path.unlink()
