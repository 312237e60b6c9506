"""Files at addresses such as s3://lake/reviews/, or at paths, through Arrow's file systems."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from seqserve.errors import InvalidRequest, SeqserveError, Unavailable
from seqserve.rows import parquet


def is_address(path: str) -> bool:
    return "://" in path


def name(address: str) -> str:
    return PurePosixPath(_split(address)[0]).name


def public(address: str) -> str:
    """Without the options and the password that it may have, for a message or a row."""
    return re.sub(r"(?<=://)[^/:]*:[^/]*@", "", _split(address)[0], count=1)


def child(folder: str, name: str) -> str:
    path, query = _split(folder)
    return f"{path.rstrip('/')}/{quote(name, '/=') if is_address(folder) else name}{query}"


def filesystem(address: str) -> tuple[Any, str]:
    """Arrow's file system, and the path within it."""
    parquet.arrow()
    from pyarrow import fs

    with _explained(address):
        system, path = fs.FileSystem.from_uri(address if is_address(address) else Path(address).absolute())
    return system, path


def listed(address: str) -> dict[str, Any]:
    """The one file that it names, or those in that folder, but for hidden ones and markers such as _SUCCESS.

    Each address has Arrow's `FileInfo`.
    """
    system, path = filesystem(address)
    from pyarrow import fs

    root = address if is_address(address) else path
    with _explained(address):
        if (info := system.get_file_info(path)).is_file:
            return {root: info}
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    named = {each.path.removeprefix(path.rstrip("/")): each for each in found if each.is_file}
    return {child(root, each[1:]): named[each] for each in sorted(named) if "/." not in each and "/_" not in each}


@contextmanager
def opened(address: str) -> Iterator[Any]:
    system, path = filesystem(address)
    with _explained(address):
        file = system.open_input_file(path)
    with file:
        yield file


def read(address: str, given: Iterable[str] = ()) -> bytes:
    """A `public` address within one of those `given` is read with that one's options and password."""
    if whole := next((each for each in given if address.startswith(public(each))), None):
        path, query = _split(whole)
        address = path + address.removeprefix(public(whole)) + query
    with opened(address) as file:
        return bytes(file.read())


def write(address: str, content: Any) -> None:
    """Raises Unavailable, as `delete` does."""
    system, path = filesystem(address)
    with _explained(address, "write", Unavailable):
        if system.type_name == "local":  # a bucket has no folders
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with system.open_output_stream(path, compression=None) as file:
            file.write(content)


def delete(address: str) -> None:
    system, path = filesystem(address)
    with _explained(address, "delete", Unavailable), suppress(FileNotFoundError):
        system.delete_file(path)


def _split(address: str) -> tuple[str, str]:
    """Arrow takes a file system's options, such as `?region=eu-west-1`, after the path."""
    path, mark, query = address.partition("?") if is_address(address) else (address, "", "")
    return path, mark + query


@contextmanager
def _explained(address: str, verb: str = "read", kind: type[SeqserveError] = InvalidRequest) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise kind(f"Cannot {verb} {public(address)[:300]}: {str(error)[:300]}") from None
