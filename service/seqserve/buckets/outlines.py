"""Keep a folder that looks like the bucket to the registry: models' settings, and an outline of each whole version."""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from seqserve.buckets import layout, versions
from seqserve.buckets.client import Bucket, BucketError
from seqserve.buckets.layout import Files
from seqserve.buckets.versions import INDEX, Incomplete, Listed
from seqserve.errors import ModelError
from seqserve.store import checksums, registry
from seqserve.telemetry import logs

_SETTLE_S = 1.0  # for which the listing of a version without checksums must stay the same
_STAGING = ".staging"
_MAX_LOGGED_KEYS = 20
_ODD_KEY = "Their names cannot be paths in a folder, as with `//` or `..`; rename or delete them."

Key = tuple[str, str]  # a model's name and a version's


class Outlines:
    """The folder is its whole state, so it works on after a restart with the bucket away."""

    def __init__(self, bucket: Bucket, root: Path) -> None:
        self._bucket, self._root = bucket, root
        self.versions: dict[Key, Listed] = {}
        self.outage: str | None = None  # why the last listing failed
        self._beside: dict[str, Files] = {}  # by model: the files that were fetched besides its versions
        self._incomplete: dict[Key, Files] = {}
        self._refused: set[str] = set()  # the keys that the log has told of
        for index in root.glob(f"*/[0-9]*/{INDEX}"):
            with suppress(msgspec.DecodeError):
                self.versions[index.parts[-3], index.parts[-2]] = msgspec.json.decode(index.read_bytes(), type=Listed)
        for index in root.glob(f"*/{INDEX}"):
            with suppress(msgspec.DecodeError):
                self._beside[index.parent.name] = msgspec.json.decode(index.read_bytes(), type=Files)

    def update(self) -> None:
        """Raises BucketError or OSError, after doing what it can for the other models."""
        models = self._list()
        found = _by_version(models)
        changed = {key: files for key, files in found.items() if not self._is_known(key, files)}
        if any(checksums.FILE_NAME not in files for files in changed.values()):
            time.sleep(_SETTLE_S)
            later = _by_version(self._list())
            changed = {key: files for key, files in changed.items() if later.get(key) == files}
        self._incomplete = {key: files for key, files in self._incomplete.items() if key in found}
        for key in self.versions.keys() - found.keys():
            self._remove(key)
        faults = []
        for name in sorted({*models, *self._beside}):
            try:  # the settings first, since they may pin the versions or judge them
                self._update_beside(name, models[name].files if name in models else {})
                for number in models[name].versions if name in models else ():
                    if files := changed.get((name, number)):
                        self._update_version((name, number), files)
            except (BucketError, ModelError) as error:
                faults.append(str(error))
        if faults:
            raise BucketError(faults[0])

    def arrived(self, name: str, numbers: Iterable[str]) -> float:
        """The time of the oldest object among the model's own and those of these versions."""
        folders = [self._beside.get(name, {}), *(self.versions[name, number].files for number in numbers)]
        return min((item.modified for files in folders for item in files.values()), default=0)

    def _list(self) -> dict[str, layout.ListedModel]:
        try:
            objects = self._bucket.objects()
        except BucketError as error:
            self.outage = str(error)
            raise
        self.outage = None
        before, self._refused = self._refused, set(layout.refused(objects))
        if new := sorted(self._refused - before):
            logs.log("warning", "objects skipped", count=len(new), keys=new[:_MAX_LOGGED_KEYS], reason=_ODD_KEY)
        return layout.group(objects)

    def _is_known(self, key: Key, files: Files) -> bool:
        return files == (self.versions[key].files if key in self.versions else self._incomplete.get(key))

    def _update_version(self, key: Key, files: Files) -> None:
        staging, folder = self._root / _STAGING, self._root.joinpath(*key)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            listed = versions.outline(self._bucket, files, staging)
        except Incomplete as missing:
            logs.log("info", "version incomplete", model=key[0], version=key[1], waits_for=str(missing))
            self._incomplete[key] = files
            self._remove(key)
            return
        self._remove(key)
        folder.parent.mkdir(exist_ok=True)
        staging.rename(folder)
        self.versions[key] = listed

    def _remove(self, key: Key) -> None:
        self.versions.pop(key, None)
        shutil.rmtree(self._root.joinpath(*key), ignore_errors=True)

    def _update_beside(self, name: str, listed: Files) -> None:
        """Only the files that the settings use are fetched, whatever else lies in the model's folder."""
        folder, before = self._root / name, self._beside.get(name, {})
        if listed == before:
            return
        for path in before.keys() - listed.keys():
            (folder / path).unlink(missing_ok=True)
        for path in self._needed(folder, listed):
            if listed[path] != before.get(path) or not (folder / path).exists():
                _replace(folder / path, versions.read_whole(self._bucket, listed[path]))
        self._beside[name] = listed
        _replace(folder / INDEX, msgspec.json.encode(listed))

    @staticmethod
    def _needed(folder: Path, listed: Files) -> Iterator[str]:
        """The settings are read only once the caller has fetched them."""
        yield from (path for path in registry.SETTINGS_FILES if path in listed)
        yield from (path for path in registry.named_files(folder) if path in listed)


def _by_version(models: dict[str, layout.ListedModel]) -> dict[Key, Files]:
    return {(name, number): files for name, model in models.items() for number, files in model.versions.items()}


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (staging := path.with_name(_STAGING)).write_bytes(content)
    staging.replace(path)
