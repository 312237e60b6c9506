"""What the store holds, and which of its versions to load or drop next. Nothing here loads a model."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from seqserve.errors import ModelError
from seqserve.store import config
from seqserve.store.config import ModelConfig

_DEEPEST = 8  # folders inside a version; links may form a circle


class File(NamedTuple):
    path: str
    size: int = 0
    modified: int = 0
    changed: int = 0  # tells of new permissions, and of copies that keep the modification time


@dataclass(frozen=True)
class StoredVersion:
    number: int
    folder: Path
    files: tuple[File, ...]
    stamp: int  # changes with its files and with the model's settings

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def runtime(self) -> str:
        """A guess, good enough to plan with."""
        return "torchscript" if any(file.path.endswith(".pt") for file in self.files) else "onnx"

    def rewritten_since(self, earlier: "StoredVersion") -> list[str]:
        before = {(file.path, file.size, file.modified) for file in earlier.files}
        return [file.path for file in self.files if (file.path, file.size, file.modified) not in before]


@dataclass(frozen=True)
class StoredModel:
    name: str
    versions: dict[int, StoredVersion]
    config: ModelConfig = field(default_factory=ModelConfig)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why no version can be loaded

    @property
    def candidates(self) -> list[int]:
        """The versions that its settings allow, highest first."""
        pinned = self.config.versions if isinstance(self.config.versions, list) else self.versions
        return sorted(self.versions.keys() & pinned, reverse=True)


@dataclass(frozen=True)
class Plan:
    load: int | None = None
    drop: list[int] = field(default_factory=list)


def plan(model: StoredModel, running: Mapping[int, int], failed: Mapping[int, int]) -> Plan:
    """The next change, given the stamps of the versions that run and of those that have failed.

    Nothing is dropped until all that is wanted has been tried, and then only if something else works.
    """
    if model.error:
        return Plan(drop=[] if model.versions else list(running))
    stamps = {number: model.versions[number].stamp for number in model.candidates}
    usable = [number for number, stamp in stamps.items() if number in running or failed.get(number) != stamp]
    wanted = usable[: model.config.num_versions] if model.config.versions == "latest" else usable
    for number in wanted:
        if stamps[number] not in (running.get(number), failed.get(number)):
            return Plan(load=number)
    return Plan(drop=[number for number in running if wanted and number not in wanted])


def scan(store: Path) -> dict[str, StoredModel]:
    """Raises OSError where the store itself cannot be listed."""
    folders = (Path(entry.path) for entry in _entries(store) if entry.is_dir())
    models = (_read(folder) for folder in folders if folder.name.isprintable() and folder.name != "lost+found")
    return {model.name: model for model in models if model}


def _read(folder: Path) -> StoredModel | None:
    name = folder.name
    try:
        entries = _entries(folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        return StoredModel(name, {}, error=f"Its folder cannot be read: {error.strerror}.")
    if not entries:
        return None  # its first export has yet to finish
    settings, warnings, fault = ModelConfig(), list[str](), None
    try:
        settings, warnings = config.read(folder)
    except ModelError as error:
        fault = str(error)
    # Settings count by their meaning, so that a new comment reloads nothing; nor does the choice of versions.
    probes = settings.probes and _stat(folder / settings.probes)
    common = settings.model_dump_json(exclude={"versions", "num_versions"}), probes
    versions = {}
    for entry in entries:
        if entry.name.isascii() and entry.name.isdigit() and entry.is_dir():
            files = tuple(_files(Path(entry.path), _DEEPEST))
            number = int(entry.name)
            versions[number] = StoredVersion(number, Path(entry.path), files, hash((common, files)))
    if not versions:
        fault = f"It has no version; put its files in a numbered folder, such as {name}/1/."
    elif isinstance(settings.versions, list) and (absent := sorted(set(settings.versions) - versions.keys())):
        note = f"Its settings pin the versions {absent}, which are not in the store; it has {sorted(versions)}."
        warnings, fault = [*warnings, note], None if versions.keys() & settings.versions else note
    return StoredModel(name, versions, settings, warnings, fault)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)


def _files(folder: Path, depth: int) -> Iterator[File]:
    with suppress(OSError):
        for entry in _entries(folder):
            if not entry.is_dir():
                yield _stat(Path(entry.path))
            elif depth:
                yield from _files(Path(entry.path), depth - 1)


def _stat(path: Path) -> File:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return File(str(path))
    return File(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
