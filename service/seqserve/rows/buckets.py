"""Files at addresses such as s3://lake/reviews/, or at paths, through Arrow's file systems."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from seqserve.errors import InvalidRequest
from seqserve.rows import parquet


def is_address(path: str) -> bool:
    return "://" in path


def name(address: str) -> str:
    return PurePosixPath(_split(address)[0]).name


def filesystem(address: str) -> tuple[Any, str]:
    """Arrow's file system, and the path within it."""
    parquet.arrow()
    from pyarrow import fs

    with _explained(address):
        system, path = fs.FileSystem.from_uri(address if is_address(address) else Path(address).absolute())
    return system, path


def listed(address: str) -> list[str]:
    """The one file that it names, or those in that folder, but for hidden ones and markers such as _SUCCESS."""
    system, path = filesystem(address)
    from pyarrow import fs

    folder, query = _split(address) if is_address(address) else (path, "")
    with _explained(address):
        if system.get_file_info(path).is_file:
            return [folder + query]
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    names = (each.path.removeprefix(path.rstrip("/")) for each in found if each.is_file)
    return sorted(folder.rstrip("/") + each + query for each in names if "/." not in each and "/_" not in each)


@contextmanager
def opened(address: str) -> Iterator[Any]:
    system, path = filesystem(address)
    with _explained(address):
        file = system.open_input_file(path)
    with file:
        yield file


def read(address: str) -> bytes:
    with opened(address) as file:
        return bytes(file.read())


def _split(address: str) -> tuple[str, str]:
    """Arrow takes a file system's options, such as `?region=eu-west-1`, after the path."""
    path, mark, query = address.partition("?") if is_address(address) else (address, "", "")
    return path, mark + query


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"Cannot read {_split(address)[0][:300]}: {str(error)[:300]}") from None
