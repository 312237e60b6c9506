"""Addresses: of a store, in a folder or in a bucket such as `s3://models/live`, and of a host."""

import ipaddress
import os
import re
from pathlib import Path
from typing import NamedTuple

from seqserve.errors import InvalidRequest

SCHEMES = ("s3", "gs", "az")

# One slash is enough, since `Path("s3://models")` leaves only one.
_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?:/+|\Z)(.*)", re.DOTALL)
_BUCKET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


class Address(NamedTuple):
    scheme: str
    bucket: str
    prefix: str  # with no slash at either end

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".removesuffix("/")


def locate(store: str | os.PathLike[str]) -> Address | Path:
    """Raises InvalidRequest for what looks like an address and is not a bucket's."""
    if not (found := _ADDRESS.fullmatch(os.fspath(store))):
        return Path(store)
    if (scheme := found[1].lower()) not in SCHEMES:
        known = ", ".join(f"{each}://" for each in SCHEMES)
        raise InvalidRequest(f"The store's scheme {found[1]}:// is unknown; give a folder, or an address with {known}.")
    bucket, *parts = [part for part in found[2].split("/") if part] or [""]
    if not _BUCKET_NAME.fullmatch(bucket) or {".", ".."} & set(parts):
        raise InvalidRequest(f"{scheme}://{found[2]} is not a bucket's address; write it as {scheme}://BUCKET/FOLDER.")
    return Address(scheme, bucket, "/".join(parts))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
