"""Adds a version to the store so that a server, which may be watching, sees all of it or nothing."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seqserve.contracts import addresses
from seqserve.errors import ExportError, InvalidRequest, ModelError
from seqserve.store import checksums
from seqserve.store.durability import fsync
from seqserve.store.export_record import ExportRecord
from seqserve.store.manifest import Manifest
from seqserve.store.registry import BARE_FILES

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_STAGING = ".exporting"


def model_folder(store: Path, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise ExportError(
            f"{name!r} cannot name a model; choose up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit."
        )
    try:
        addresses.locate(store)
    except InvalidRequest as error:
        raise ExportError(str(error)) from None
    return store / name


def latest(model: Path) -> Path | None:
    """The folder of the model's highest version."""
    numbered = [path for path in model.glob("*") if path.name.isascii() and path.name.isdigit()]
    return max(numbered, key=lambda path: int(path.name), default=None)


def write(store: Path, name: str, fill: Callable[[Path], None], origin: dict[str, str] | None = None) -> Path:
    """Have `fill` write into an empty hidden folder, which then becomes the next version. Returns its path.

    If `fill` raises, nothing is left. Exports of one model take turns, and each clears what a killed one left.
    If the latest version has this `origin`, that is returned and nothing is written.
    """
    model = model_folder(store, name)
    if isinstance(address := addresses.locate(store), addresses.Address):
        from seqserve.buckets import publishing

        return model / str(publishing.write(address, name, fill, origin))
    staging = model / _STAGING
    try:
        with _locked(model):
            try:
                if origin and (last := latest(model)) and _origin(last) == origin:
                    return last
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                fill(staging)
                checksums.write(staging)
                for path in (*staging.rglob("*"), staging):
                    fsync(path)
                last = latest(model)
                version = staging.rename(model / str(int(last.name) + 1 if last else 1))
                fsync(model)
                return version
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                with suppress(OSError):
                    model.rmdir()  # only if it is empty
    except OSError as error:
        raise ExportError(f"Cannot write into {model} ({error}); free some space or choose another store.") from error


def _origin(version: Path) -> dict[str, str] | None:
    """None for a version that is not an export, or has lost its graphs."""
    try:
        manifest = Manifest.read(version)
    except ModelError:
        record = ExportRecord.read(version)
        return record.origin if record and any((version / name).is_file() for name in BARE_FILES) else None
    whole = all((version / name).is_file() for form in manifest.graphs for name in form.files)
    return manifest.origin if whole else None


@contextmanager
def _locked(model: Path) -> Iterator[None]:
    while True:
        model.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(model, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if model.exists() and os.path.samestat(os.fstat(descriptor), model.stat()):
                yield
                return
            # The export that we waited for failed, and removed the folder.
        finally:
            os.close(descriptor)
