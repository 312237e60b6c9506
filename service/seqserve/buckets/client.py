"""One bucket's objects, through obstore, which finds the credentials, follows a listing's pages and retries errors."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seqserve.contracts.addresses import Address
from seqserve.errors import Unavailable

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ObjectStore

_PART_BYTES = 8 << 20  # of a download, so that an error costs one part
_PARALLEL_PARTS = 4
# Seconds for one request, and for its retries. A listing gives up soon, since it is repeated at the next poll.
_LISTING_TIMEOUTS_S, _TRANSFER_TIMEOUTS_S = (10, 3), (120, 15)
_S3_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_VARIABLES = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_QUERY = re.compile(r"\?\S+")  # it may hold a signature
_UNPARSED_KEY = "object with invalid path"  # in obstore's error
_MAX_REASON_CHARS = 400


class BucketError(Unavailable):
    """The bucket did not do what was asked. It may at another time."""


class Object(NamedTuple):
    key: str  # below the address's prefix
    size: int
    etag: str  # changes with its content
    modified: float = 0  # in seconds since 1970


class Bucket:
    """Every method blocks, and raises BucketError."""

    def __init__(self, address: Address) -> None:
        self.address = address
        with self._explained("opened"):
            self._listings = connect(address, *_LISTING_TIMEOUTS_S)
            self._transfers = connect(address, *_TRANSFER_TIMEOUTS_S)

    def objects(self, folder: str | None = None) -> list[Object]:
        with self._explained("listed"):
            try:
                return _as_objects(self._listings.list(folder, chunk_size=1000))
            except Exception as error:
                if self.address.scheme != "s3" or _UNPARSED_KEY not in str(error):
                    raise
            from seqserve.buckets import s3_listing

            return _as_objects(s3_listing.pages(self.address, folder, _s3_endpoint(), _LISTING_TIMEOUTS_S[0]))

    def read(self, item: Object) -> Iterator[bytes]:
        """The object as it was listed, in parts. It is an error if it has been replaced since."""
        starts = range(0, item.size, _PART_BYTES)
        with ThreadPoolExecutor(_PARALLEL_PARTS) as threads:
            for first in range(0, len(starts), _PARALLEL_PARTS):
                yield from threads.map(partial(self._part, item), starts[first : first + _PARALLEL_PARTS])

    def upload(self, key: str, path: Path) -> None:
        with self._explained("written"):
            self._transfers.put(key, path)

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless it exists, and say whether it was written."""
        with self._explained("written"):
            from obstore.exceptions import AlreadyExistsError

            try:
                self._transfers.put(key, content, mode="create")
            except AlreadyExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        with self._explained("written"):
            self._listings.delete(key)

    def _part(self, item: Object, start: int) -> bytes:
        options: GetOptions = {"range": (start, min(start + _PART_BYTES, item.size))}
        if item.etag:
            options["if_match"] = item.etag
        with self._explained("read"):
            return bytes(self._transfers.get(item.key, options=options).bytes())

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except BucketError:
            raise
        except ImportError as error:
            raise BucketError("A store in a bucket needs seqserve's `buckets` extra; install it.") from error
        except Exception as error:  # obstore raises its own classes and several of Python's
            reason = " ".join(_QUERY.sub("", str(error).partition("\n\nDebug source")[0]).split())
            raise BucketError(
                f"The store {self.address} cannot be {verb} ({reason[:_MAX_REASON_CHARS]}); "
                f"check the address, the network and {_VARIABLES[self.address.scheme]}."
            ) from error


def connect(address: Address, timeout: float, retry_timeout: float) -> "ObjectStore":
    from obstore.store import AzureStore, GCSStore, S3Store

    client: dict[str, Any] = {"timeout": timedelta(seconds=timeout)}
    if address.scheme == "s3":
        _require_s3_credentials()
        if (_s3_endpoint() or "").startswith("http://"):  # as for AWS's own clients, stating it is enough
            client["allow_http"] = True
    kind: Any = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}[address.scheme]
    retries = {"retry_timeout": timedelta(seconds=retry_timeout)}
    store: ObjectStore = kind(
        address.bucket, prefix=address.prefix or None, client_options=client, retry_config=retries
    )
    return store


def _as_objects(pages: Iterable[Iterable[Mapping[str, Any]]]) -> list[Object]:
    return [
        Object(each["path"], each["size"], each["e_tag"] or "", each["last_modified"].timestamp())
        for page in pages
        for each in page
    ]


def _s3_endpoint() -> str | None:
    return next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), None)


def _require_s3_credentials() -> None:
    """With no other credentials obstore asks the machine's metadata service, even where AWS's variable forbids it."""
    is_forbidden, is_public = (
        os.environ.get(name, "").lower() == "true" for name in ("AWS_EC2_METADATA_DISABLED", "AWS_SKIP_SIGNATURE")
    )
    if is_forbidden and not is_public and not any(map(os.environ.get, _S3_CREDENTIALS)):
        raise BucketError(
            "There are no credentials for S3, and AWS_EC2_METADATA_DISABLED forbids asking the machine for them; "
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
