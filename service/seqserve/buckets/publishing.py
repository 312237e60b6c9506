"""Add a version to a bucket so that a server, which may be watching, sees all of it or nothing."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from seqserve.buckets import layout, versions
from seqserve.buckets.client import Bucket, BucketError
from seqserve.buckets.layout import Files
from seqserve.contracts.addresses import Address
from seqserve.errors import ExportError, ModelError
from seqserve.store import checksums, export_record, manifest
from seqserve.store.manifest import Manifest


def has_versions(address: Address, name: str) -> bool:
    """Raises BucketError."""
    return bool(_versions(Bucket(address), name))


def write(address: Address, name: str, fill: Callable[[Path], None], origin: dict[str, str] | None) -> int:
    """Have `fill` write into an empty folder, and upload that as the next version. Returns its number.

    If the latest version has this `origin`, that is returned and nothing is written. Raises ExportError.
    """
    try:
        bucket = Bucket(address)
        stored = _versions(bucket, name)
        if origin and stored and _origin(bucket, stored[max(stored)]) == origin:
            return max(stored)
        with TemporaryDirectory() as temporary:
            fill(folder := Path(temporary))
            checksums.write(folder)
            return _upload(bucket, name, folder)
    except BucketError as error:
        raise ExportError(str(error)) from error
    except OSError as error:
        raise ExportError(f"The export cannot be prepared ({error}); free some space, or set TMPDIR.") from error


def _versions(bucket: Bucket, name: str) -> dict[int, Files]:
    model = layout.group(bucket.objects(name)).get(name)
    return {int(number): files for number, files in model.versions.items()} if model else {}


def _origin(bucket: Bucket, files: Files) -> dict[str, str] | None:
    """None for a version that is not an export, or is incomplete."""
    with TemporaryDirectory() as temporary, suppress(versions.Incomplete, ModelError):
        if manifest.FILE_NAME in files and not versions.outline(bucket, files, Path(temporary)).fault:
            return Manifest.read(Path(temporary)).origin
        if export_record.FILE_NAME in files and not versions.outline(bucket, files, Path(temporary)).fault:
            Path(temporary, export_record.FILE_NAME).write_bytes(
                versions.read_whole(bucket, files[export_record.FILE_NAME])
            )
            record = export_record.ExportRecord.read(Path(temporary))
            return record.origin if record else None
    return None


def _upload(bucket: Bucket, name: str, folder: Path) -> int:
    """The checksums go first: they claim the number against other exports, and tell servers what to wait for."""
    sums = (folder / checksums.FILE_NAME).read_bytes()
    number = max(_versions(bucket, name), default=0) + 1
    while not bucket.create(f"{name}/{number}/{checksums.FILE_NAME}", sums):
        number += 1
    try:
        for path in checksums.parse(sums):
            bucket.upload(f"{name}/{number}/{path}", folder / path)
        bucket.create(f"{name}/{layout.ARRIVAL}", b"")
    except BaseException:
        with suppress(BucketError):  # what is left stays incomplete, and is never served
            written = bucket.objects(f"{name}/{number}")
            for item in sorted(written, key=lambda each: each.key.endswith(checksums.FILE_NAME)):
                bucket.delete(item.key)
        raise
    return number
