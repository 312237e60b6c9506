"""Versions' scores on disk, so that a restart does not load every old version again. Losing them only costs time."""

from contextlib import suppress
from pathlib import Path

import msgspec

from seqserve.contracts.evaluation import Evaluation
from seqserve.errors import Unavailable
from seqserve.store import folders

_MAX_FILES = 4096


def read(folder: Path, key: str) -> Evaluation | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / f"{key}.json").read_bytes(), type=Evaluation)
    return None


def write(folder: Path, key: str, evaluation: Evaluation) -> None:
    with suppress(Unavailable), folders.locked(folder, "Scores"):
        folders.write(folder / f"{key}.json", msgspec.json.encode(evaluation))
        for path in sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)[:-_MAX_FILES]:
            path.unlink()
