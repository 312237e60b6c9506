"""One version in a bucket: whether all of it has arrived, its outline on disk, and its download."""

import hashlib
import os
import threading
from pathlib import Path

import msgspec

from seqserve.buckets.client import Bucket, BucketError, Object
from seqserve.buckets.layout import Files
from seqserve.errors import ModelError
from seqserve.store import checksums, export_record, manifest, registry
from seqserve.store.manifest import Manifest

INDEX = ".objects.json"  # in an outline: the `Listed` that it was made from

_DESCRIPTIVE = (".json", ".txt", ".model", ".spm")  # what describes another program's export: settings and tokenizer
_MAX_DESCRIPTIVE_BYTES = 64 << 20


class Incomplete(Exception):
    """Its message names what has yet to arrive."""


class Listed(msgspec.Struct):
    files: Files
    digests: dict[str, str] = {}
    fault: str | None = None

    @property
    def size(self) -> int:
        return sum(each.size for each in self.files.values())

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(sorted(self.files.values())).encode()).hexdigest()[:16]


def outline(bucket: Bucket, files: Files, folder: Path) -> Listed:
    """Fill a folder with what tells the registry what the version is. Its other files stay empty.

    Raises Incomplete, BucketError or OSError.
    """
    listed = Listed(files)
    try:
        if checksums.FILE_NAME in files:
            listed.digests = checksums.parse(read_whole(bucket, files[checksums.FILE_NAME]))
            _require(files, set(listed.digests))
        is_foreign = not files.keys() & {manifest.FILE_NAME, *registry.BARE_FILES}
        if is_foreign and not listed.digests and not any("encoder_model" in name for name in files):
            raise Incomplete(f"{manifest.FILE_NAME}, {', '.join(registry.BARE_FILES)} or an Optimum export")
        for name, item in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            is_read = name in (manifest.FILE_NAME, export_record.FILE_NAME) or (
                is_foreign and name.endswith(_DESCRIPTIVE)
            )
            (folder / name).write_bytes(read_whole(bucket, item) if is_read else b"")
        if manifest.FILE_NAME in files:
            _require(files, Manifest.read(folder).files)
    except ModelError as error:
        listed.fault = str(error)
    (folder / INDEX).write_bytes(msgspec.json.encode(listed))
    return listed


def download(bucket: Bucket, listed: Listed, folder: Path, stop: threading.Event) -> None:
    """Raises ModelError for a file that is not what its digest says, BucketError or OSError."""
    for name, item in listed.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with (folder / name).open("wb") as file:
            for part in bucket.read(item):
                if stop.is_set():
                    raise BucketError("The server is stopping.")
                digest.update(part)
                file.write(part)
            file.flush()
            os.fsync(file.fileno())
        if listed.digests.get(name, found := digest.hexdigest()) != found:
            raise ModelError(
                f"{bucket.address}/{item.key} does not have the digest that {checksums.FILE_NAME} gives it; upload "
                f"it again, or write {checksums.FILE_NAME} again if the change is meant."
            )


def read_whole(bucket: Bucket, item: Object) -> bytes:
    """Raises ModelError or BucketError."""
    if item.size > _MAX_DESCRIPTIVE_BYTES:
        raise ModelError(f"{item.key} is over the limit of {_MAX_DESCRIPTIVE_BYTES >> 20} MiB for such a file.")
    return b"".join(bucket.read(item))


def _require(files: Files, names: set[str]) -> None:
    if missing := sorted(name for name in names - files.keys() if "/." not in f"/{name}"):  # hidden ones are not listed
        raise Incomplete(", ".join(missing[:5]))
