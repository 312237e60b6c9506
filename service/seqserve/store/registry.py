"""What the store holds. Nothing here loads a model."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqserve.errors import ModelError
from seqserve.store import arrival, config, examples, raw_checkpoints
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import FILE_NAME, STATIC_MODULE, Manifest, Runtime

BARE_FILES: dict[str, Runtime] = {"model.onnx": "onnx", "model.pt": "torchscript", "model.pt2": "torchscript"}

# What is read beside the versions.
SETTINGS_FILES = (config.FILE_NAME, config.TRITON_FILE_NAME, "model.yml", examples.FILE_NAME)

_MAX_FOLDER_DEPTH = 8  # inside a version
_CHOICES = {"versions", "num_versions", "traffic", "gate"}  # which versions run, and not how


@dataclass(frozen=True)
class File:
    path: str
    size: int = 0
    modified: int = 0
    # A `chmod` moves this too, so it only says when to read the file again. It counts in no comparison or digest.
    changed: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True)
class StoredVersion:
    number: int
    folder: Path
    files: tuple[File, ...]
    digest: str  # of its manifest, its files' names, sizes and modification times, and the model's settings
    runtime: Runtime = "onnx"
    manifest: bytes | None = None  # a generating model's, as JSON
    error: str | None = None  # why it cannot be loaded
    probes: File | None = None  # the model's own, which lie beside the versions

    @property
    def files_and_probes(self) -> tuple[File, ...]:
        return (*self.files, self.probes) if self.probes else self.files

    @property
    def touched(self) -> int:
        """The latest change time among its files."""
        return max((file.changed for file in self.files_and_probes), default=0)

    @property
    def size(self) -> int:
        """Without the static engine's TorchScript modules, which repeat the weights: a worker opens one set."""
        return sum(file.size for file in self.files if not file.path.endswith(STATIC_MODULE))

    def is_intact(self) -> bool:
        """Whether its files are still there, with the sizes and times that they had."""
        return all(stat(Path(file.path)) == file for file in self.files)


@dataclass(frozen=True)
class StoredExamples:
    files: tuple[File, ...]  # examples.jsonl, and then the recordings that it names
    digest: str = ""  # of their content
    error: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.files[0].path)


@dataclass(frozen=True)
class StoredModel:
    name: str
    versions: dict[int, StoredVersion]
    config: ModelConfig = field(default_factory=ModelConfig)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why no version can be loaded
    examples: StoredExamples | None = None
    arrived: float = 0  # when it came into the store, in seconds since 1970

    @property
    def is_pinned(self) -> bool:
        """Whether its settings name the versions that take traffic."""
        return bool(self.config.traffic) or isinstance(self.config.versions, list)

    @property
    def candidates(self) -> list[int]:
        """The versions that its settings allow: by their share of the traffic, and then the highest first."""
        allowed = self.versions.keys() & (_pinned(self.config) or self.versions)
        return sorted(allowed, key=lambda number: (self.config.traffic.get(number, 0), number), reverse=True)


Describe = Callable[[Path], Manifest | None]  # for a folder that another program wrote. Raises ModelError


def scan(
    store: Path, known: Mapping[str, StoredModel] | None = None, describe: Describe = lambda folder: None
) -> dict[str, StoredModel]:
    """A version that is as in `known` is not read again. Raises OSError where the store itself cannot be listed."""
    names = (entry.name for entry in _entries(store) if entry.name.isprintable() and entry.name != "lost+found")
    models = (_read(store / name, known.get(name) if known else None, describe) for name in names)
    return {model.name: model for model in models if model}


def named_files(folder: Path) -> list[str]:
    """The other files in a model's folder that its settings and its examples refer to."""
    paths = []
    with suppress(ModelError):
        paths += examples.recordings(examples.read(folder / examples.FILE_NAME))
    with suppress(ModelError):
        paths += [folder / probes] if (probes := config.read(folder)[0].probes) else []
    return [os.path.relpath(path, folder) for path in paths]


def files(version: Path) -> tuple[File, ...]:
    """Raises OSError."""
    return tuple(_files(version, _MAX_FOLDER_DEPTH, set()))


def stat(path: Path) -> File:
    """With no size or times, where there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return File(str(path))
    return File(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _read(folder: Path, known: StoredModel | None, describe: Describe) -> StoredModel | None:
    name = folder.name
    try:
        entries = _entries(folder)
    except (FileNotFoundError, NotADirectoryError):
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
    running = settings.model_dump_json(exclude=_CHOICES)  # by their meaning, so that a new comment reloads nothing
    probes = stat(folder / settings.probes) if settings.probes else None
    versions = {}
    for entry in entries:
        if entry.name.isascii() and entry.name.isdigit():
            number = int(entry.name)
            before = known.versions.get(number) if known else None
            if version := _version(number, Path(entry.path), before, describe):
                facts = ascii((running, probes, version.files, version.manifest, version.error))
                versions[number] = replace(version, digest=hashlib.sha256(facts.encode()).hexdigest(), probes=probes)
    if not versions:
        fault = f"It has no version; put its files in a numbered folder, such as {name}/1/."
    elif absent := sorted({*_pinned(settings), *settings.traffic} - versions.keys()):
        note = f"Its settings pin the versions {absent}, which are not in the store; it has {sorted(versions)}."
        warnings, fault = [*warnings, note], None if versions.keys() & (_pinned(settings) or versions) else note
    found = None
    if any(entry.name == examples.FILE_NAME for entry in entries):
        found = _examples(folder / examples.FILE_NAME, known.examples if known else None)
        fault = fault or found.error
    elif "gate" in settings.model_fields_set:
        warnings = [*warnings, f"`gate` does nothing, since there is no {examples.FILE_NAME} beside model.yaml."]
    arrived = (known and known.arrived) or arrival.of(folder, (each.folder for each in versions.values()))
    return StoredModel(name, versions, settings, warnings, fault, found, arrived)


def _examples(path: Path, known: StoredExamples | None) -> StoredExamples:
    if known and _are_untouched(known.files, (stat(Path(file.path)) for file in known.files)):
        return known
    own = stat(path)
    try:
        held = (own, *map(stat, examples.recordings(examples.read(path))))
    except ModelError as error:
        return StoredExamples((own,), error=str(error))
    return StoredExamples(held, hashlib.sha256(b"".join(map(_content_digest, held))).hexdigest())


def _content_digest(file: File) -> bytes:
    """Empty for what is no readable file, which scoring then reports."""
    with suppress(OSError, ValueError):
        if (path := Path(file.path)).is_file():
            with path.open("rb") as content:
                return hashlib.file_digest(content, "sha256").digest()
    return b""


def _are_untouched(before: Iterable[File], now: Iterable[File]) -> bool:
    return [(file, file.changed) for file in before] == [(file, file.changed) for file in now]


def _pinned(settings: ModelConfig) -> set[int]:
    """None means any."""
    if settings.versions == "all":
        return set()
    return {*settings.traffic, *(() if settings.versions == "latest" else settings.versions)}


def _version(number: int, folder: Path, known: StoredVersion | None, describe: Describe) -> StoredVersion | None:
    """The caller gives it its digest."""
    try:
        held = files(folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return StoredVersion(number, folder, (), "", error=f"Its folder cannot be read: {error.strerror}.")
    if known and not known.error and _are_untouched(known.files, held):
        return known
    version = StoredVersion(number, folder, held, "")
    names = {file.path.removeprefix(f"{folder}{os.sep}") for file in held}
    if FILE_NAME not in names and (bare := next((name for name in BARE_FILES if name in names), None)):
        return replace(version, runtime=BARE_FILES[bare], error=raw_checkpoints.advice_in_store(folder, [bare]))
    try:
        manifest = Manifest.read(folder) if FILE_NAME in names else describe(folder)
    except ModelError as error:
        return replace(version, error=str(error))
    if manifest is None:
        others = sorted(
            name for name in names if name.endswith((".onnx", ".pt", ".pt2", ".pth")) and os.sep not in name
        )
        fix = f"rename {others[0]}" if others else "copy the whole model there, or run `seqserve export`"
        fault = f"Version {folder.name} has no {FILE_NAME}, {', '.join(BARE_FILES)} or Optimum export; {fix}."
        return replace(version, error=raw_checkpoints.advice_in_store(folder, names) or fault)
    return replace(version, runtime=manifest.runtime, manifest=manifest.model_dump_json().encode())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)


def _files(folder: Path, depth: int, seen: set[tuple[int, int]]) -> Iterator[File]:
    """Each folder counts once, since links may form circles."""
    status = folder.stat()
    if not depth or (status.st_dev, status.st_ino) in seen:
        return
    seen.add((status.st_dev, status.st_ino))
    for entry in _entries(folder):
        with suppress(OSError):
            yield from _files(Path(entry.path), depth - 1, seen) if entry.is_dir() else [stat(Path(entry.path))]
