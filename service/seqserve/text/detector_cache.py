"""The language detector's tables, unpacked once into the user's cache folder.

Unpacking takes half a second and 75 MB in each process. Mapped from the cache, they are there at once, and shared.
"""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier

_TABLES = ("nb_ptc", "nb_pc", "nb_classes", "tk_nextmove", "tk_output", "tk_row")


def load() -> LanguageIdentifier:
    """Where the cache cannot be read or written, the tables are unpacked into memory."""
    packed = (MODEL_DIR / MODEL_FILE).stat()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises)
    folder = Path(home, "seqserve", f"py3langid-{packed.st_size}")
    if not folder.is_absolute():  # a user with no home
        return _unpack()
    with suppress(OSError, ValueError, EOFError):
        return _read(folder)
    identifier = _unpack()
    with suppress(OSError):
        _write(identifier, folder)
    return identifier


def _unpack() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _read(folder: Path) -> LanguageIdentifier:
    ptc, pc, classes, moves, output, rows = (np.asarray(np.load(folder / f"{name}.npy", "r")) for name in _TABLES)
    return LanguageIdentifier(ptc, pc, classes.tolist(), moves.data, output.tolist(), True, tk_row=rows.tolist())


def _write(identifier: LanguageIdentifier, folder: Path) -> None:
    """Each file appears whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as staging:
        for name in _TABLES:
            with (path := Path(staging, f"{name}.npy")).open("wb") as file:
                np.save(file, np.asarray(getattr(identifier, name)))
                file.flush()
                os.fsync(file.fileno())
            path.replace(folder / path.name)
