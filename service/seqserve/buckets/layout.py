"""A bucket's listing as models, versions and files. Only names that stay inside a folder get through."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from seqserve.buckets.client import Object

Files = dict[str, Object]  # by their paths in a folder

# A model's first export leaves this empty object. Its time stands for that of a folder, which buckets do not have.
ARRIVAL = ".arrived"

_MAX_NAME_BYTES = 200  # file systems allow 255, and the mirror adds to a version's name
_MAX_DEPTH = 10


@dataclass
class ListedModel:
    files: Files = field(default_factory=dict)  # those that belong to no version, such as model.yaml
    versions: defaultdict[str, Files] = field(default_factory=lambda: defaultdict(dict))


def group(objects: Iterable[Object]) -> dict[str, ListedModel]:
    """Hidden names are left out, as in a folder, and so are the objects with which consoles mark folders."""
    usable = [each for each in objects if _is_plain(each.key) and not _is_hidden(each.key)]
    folders = {str(parent) for each in usable for parent in PurePosixPath(each.key).parents}
    models: defaultdict[str, ListedModel] = defaultdict(ListedModel)
    for each in usable:
        name, _, path = each.key.partition("/")
        first, _, rest = path.partition("/")
        if not path or each.key in folders:
            continue
        if not (first.isascii() and first.isdigit()):
            models[name].files[path] = each
        elif rest and not rest.endswith(ARRIVAL):
            models[name].versions[first][rest] = each
    return dict(models)


def refused(objects: Iterable[Object]) -> list[str]:
    """The keys that cannot be paths inside a folder."""
    return [each.key for each in objects if each.key and not _is_plain(each.key) and not _is_hidden(each.key)]


def _is_hidden(key: str) -> bool:
    return any(part.startswith(".") and part.strip(".") for part in key.removesuffix(f"/{ARRIVAL}").split("/"))


def _is_plain(key: str) -> bool:
    parts = key.split("/")
    if len(parts) > _MAX_DEPTH or not key.isprintable() or "\\" in key:
        return False
    return all(part.strip(".") and len(part.encode()) <= _MAX_NAME_BYTES for part in parts)
