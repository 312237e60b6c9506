"""Where a checkpoint comes from: a folder, an Argos package, or the Hugging Face hub."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqserve.errors import ExportError, SeqserveError
from seqserve.export import hub
from seqserve.families import checkpoint, layouts, lora, optimum
from seqserve.families.ctranslate2 import files as ctranslate2
from seqserve.families.files import FILES, listing
from seqserve.families.weights import entry_file, has_weights, weight_files
from seqserve.store import raw_checkpoints

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Source:
    folder: Path  # or an Argos package, until it is unpacked
    identity: dict[str, str]  # differs whenever the checkpoint does
    warnings: tuple[str, ...] = ()


def default_name(source: str) -> str:
    """The last part of the id or the path."""
    path = Path(source).expanduser()
    return path.resolve().name if path.name in ("", "..") else path.name.removesuffix(ctranslate2.ARGOS_SUFFIX)


def fetch(source: str, revision: str | None = None, cache_dir: Path | None = None) -> Source:
    """A folder wins over a hub id of the same name. Only the files that an export reads are downloaded."""
    path = Path(source).expanduser()
    if source and (path.is_dir() or (path.is_file() and path.suffix == ctranslate2.ARGOS_SUFFIX)):
        if revision:
            raise ExportError(f"--revision is for hub ids, and {source} is a folder or a package; leave it out.")
        return Source(path, {"sha256": _digest(path)})
    if path.is_file():
        raise ExportError(
            raw_checkpoints.advice(path)
            or f"{source} is a file; name the folder that holds config.json and the weights."
        )
    if not _HUB_ID.fullmatch(source):
        raise ExportError(f"{source!r} is neither a folder nor a hub id such as google-t5/t5-small.")
    return _download(source, revision, cache_dir)


def _needed(names: Collection[str], get: Callable[[str], Path]) -> Iterator[str]:
    """The files that an export reads, the weights last. Another architecture or adapter is refused before any."""
    match layouts.identify(names):
        case "ctranslate2":
            yield from ctranslate2.needed(names)
        case "optimum":
            home = optimum.home(names)
            checkpoint.read_config(get(f"{home}config.json").parent)
            yield from (home + name for name in FILES if home + name in names)
            for graph in optimum.graphs(names)[:2]:
                yield from (name for name in sorted(names) if name.startswith(graph))  # with any external weights
        case "checkpoint":
            yield from _of_checkpoint(names, get)


def _of_checkpoint(names: Collection[str], get: Callable[[str], Path]) -> Iterator[str]:
    is_adapter = lora.CONFIG in names
    if is_adapter:
        lora.read_config(get(lora.CONFIG).parent)
    if is_whole := not is_adapter or has_weights(names):
        checkpoint.read_config(get("config.json").parent)
    yield from (name for name in (*FILES, lora.CONFIG) if name in names)
    if is_whole:
        yield from weight_files(get(entry_file(names)))
    if is_adapter:
        if not (weights := [name for name in lora.WEIGHTS if name in names]):
            raise ExportError(f"There is no {lora.WEIGHTS[0]} beside {lora.CONFIG}; save the adapter again.")
        yield weights[0]


def _digest(folder: Path) -> str:
    total = hashlib.sha256()
    try:
        if folder.is_file():
            with folder.open("rb") as package:
                return hashlib.file_digest(package, "sha256").hexdigest()
        names = listing(folder)
        is_known = "config.json" in names or lora.CONFIG in names or layouts.identify(names) != "checkpoint"
        if not is_known and (advice := raw_checkpoints.advice(folder)):
            raise ExportError(advice)
        for name in _needed(names, folder.joinpath):
            if name in names:
                with (folder / name).open("rb") as file:
                    total.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise ExportError(f"The checkpoint cannot be read ({error}); check its files and permissions.") from error
    return total.hexdigest()


def _download(repository: str, revision: str | None, cache_dir: Path | None) -> Source:
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    def download(name: str, at: str | None) -> Path:
        return Path(hub.retried(lambda: hf_hub_download(repository, name, revision=at, cache_dir=cache_dir)))

    def get(name: str) -> Path:
        return download(name, folder.name)

    try:
        info = hub.retried(lambda: model_info(repository, revision=revision, timeout=30))
        names = {file.rfilename for file in info.siblings or ()}
        first = lora.CONFIG if lora.CONFIG in names else "config.json"
        if first not in names:
            raise ExportError(f"{repository} has no config.json; name a model that transformers can load.")
        # By the revision's name, so that the cache learns its commit and can answer when the hub does not.
        folder = download(first, revision).parent
        for name in _needed(names, get):
            get(name)
    except GatedRepoError as error:
        raise ExportError(f"{repository} is gated; accept its terms on the hub and set HF_TOKEN.") from error
    except RevisionNotFoundError as error:
        raise ExportError(f"{repository} has no revision {revision}; name a branch, a tag or a commit.") from error
    except RepositoryNotFoundError as error:
        raise ExportError(
            f"There is no folder or hub model named {repository}; check the spelling, or set HF_TOKEN if it is private."
        ) from error
    except SeqserveError:
        raise
    except Exception as error:  # the hub's client has changed HTTP libraries, and with them its exceptions
        return _cached(repository, revision, cache_dir, error)
    return Source(folder, {"hub": repository, "commit": folder.name})


def _cached(repository: str, revision: str | None, cache_dir: Path | None, error: Exception) -> Source:
    from huggingface_hub import try_to_load_from_cache

    reason = " ".join(str(error).split()).rstrip(".")
    for first in (lora.CONFIG, "config.json"):
        config = try_to_load_from_cache(repository, first, cache_dir=cache_dir, revision=revision)
        if not isinstance(config, str):
            continue
        folder = Path(config).parent
        with suppress(ExportError):
            # Weights are fetched last, so a copy that has them is whole.
            names = listing(folder)
            if names.issuperset(_needed(names, folder.joinpath)):
                warning = f"The hub failed ({reason}), so the cached copy of {repository} is used; {hub.advice(error)}."
                return Source(folder, {"hub": repository, "commit": folder.name}, (warning,))
    raise ExportError(f"{repository} cannot be fetched ({reason}); {hub.advice(error)}, or name a checkpoint folder.")
