"""Stored documents, in a folder that several processes may share.

`ID.json` is a document's record, and that file's time of modification is when the document expires. `ID.in` is the
upload, locked by the process that translates it, until `ID.out`, the translation, takes its place.
"""

import fcntl
import hashlib
import hmac
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, ByteSize

from seqserve.contracts.context import DEFAULT_TENANT
from seqserve.errors import NotFound, Overloaded, TooLarge
from seqserve.store import folders

MOST_DOCUMENTS = 5000

_ID = re.compile("[0-9A-F]{32}")
_SUFFIXES = (".json", ".in", ".out")
_BLOCK = 4096  # bytes that even the smallest file takes
_MISSING = "There is no such document: its id or key is wrong, or it has expired or been fetched. Upload it again."


class Document(BaseModel):
    format: Literal[1] = 1
    key_digest: str = ""
    state: Literal["queued", "translating", "done", "error"] = "queued"
    request: dict[str, Any] = {}  # the fields of its `TranslateFileRequest`, without the file
    tenant: str = DEFAULT_TENANT  # with `client`, whose turns it takes
    client: str = ""
    attempts: int = 0
    error: str | None = None
    name: str = ""
    media_type: str = ""
    characters: int = 0
    warnings: list[str] = []
    flags: list[str] = []

    @property
    def is_finished(self) -> bool:
        return self.state in ("done", "error")


class DocumentFolder:
    """Every method blocks. One that stores raises Overloaded or TooLarge at the limit."""

    def __init__(self, folder: Path, most_bytes: int, lifetime: float) -> None:
        self._folder, self._most_bytes, self._lifetime = folder, most_bytes, lifetime

    def create(self, document: Document, key: str, content: bytes) -> str:
        """Gives its id. `content` is its upload, or its translation if it is done."""
        id, document.key_digest = secrets.token_hex(16).upper(), _digest(key)
        with folders.locked(self._folder, "Documents"):
            self._require_room(_blocks(len(content)) + _blocks(len(document.model_dump_json())), 1)
            folders.write(self._path(id, ".out" if document.is_finished else ".in"), content)
            self._write(id, document)
        return id

    def require_room(self, size: int) -> None:
        with folders.locked(self._folder, "Documents"):
            self._require_room(_blocks(size) + _BLOCK, 1)

    def read(self, id: str, key: str | None) -> Document:
        """Raises NotFound. A key of None is the server's own. Asking after an unfinished document keeps it alive."""
        with suppress(OSError, ValueError):
            if self.has(id):
                document = Document.model_validate_json(self._path(id, ".json").read_bytes())
                if key is None:
                    return document
                if hmac.compare_digest(document.key_digest, _digest(key)):
                    if not document.is_finished:
                        with suppress(PermissionError):  # it is a replica's that runs as another user
                            os.utime(self._path(id, ".json"), (expiry := time.time() + self._lifetime, expiry))
                    return document
        raise NotFound(_MISSING)

    def has(self, id: str) -> bool:
        with suppress(OSError):
            return bool(_ID.fullmatch(id)) and self._path(id, ".json").stat().st_mtime > time.time()
        return False

    def claim(self, id: str) -> BinaryIO | None:
        """The upload, unless it has been claimed or translated. The claim ends with the file, or with the process."""
        with suppress(FileNotFoundError):
            upload = self._path(id, ".in").open("r+b")
            with suppress(BlockingIOError):
                fcntl.flock(upload, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return upload
            upload.close()
        return None

    def update(self, id: str, document: Document, translation: bytes | None = None) -> None:
        """By whoever has claimed it. Raises NotFound if it has expired."""
        upload = self._path(id, ".in")
        with folders.locked(self._folder, "Documents"):
            self.read(id, None)
            if translation is not None:
                self._require_room(_blocks(len(translation)) - _blocks(upload.stat().st_size), 0)
                folders.write(self._path(id, ".out"), translation)
            self._write(id, document)
            if document.is_finished:
                upload.unlink(missing_ok=True)

    def translation(self, id: str) -> BinaryIO:
        try:
            return self._path(id, ".out").open("rb")
        except FileNotFoundError:
            raise NotFound(_MISSING) from None

    def delete(self, id: str) -> None:
        with folders.locked(self._folder, "Documents"):
            for suffix in _SUFFIXES:
                self._path(id, suffix).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Delete what has expired."""
        if any(self._folder.glob("[0-9A-F]*")):
            with folders.locked(self._folder, "Documents"):
                self._sweep()

    def _sweep(self) -> tuple[int, int]:
        """The documents that remain, and their bytes. A file without a record is what a crash left."""
        with os.scandir(self._folder) as entries:
            files = {entry.name: entry.stat() for entry in entries if _ID.match(entry.name)}
        now, size = time.time(), 0
        alive = {name[:32] for name, status in files.items() if name.endswith(".json") and status.st_mtime > now}
        for name, status in files.items():
            if name[:32] in alive:
                size += _blocks(status.st_size)
            else:
                (self._folder / name).unlink(missing_ok=True)
        return len(alive), size

    def _require_room(self, size: int, documents: int) -> None:
        count, used = self._sweep()
        limit = f"{ByteSize(self._most_bytes).human_readable()} (--max-stored-bytes)"
        if size > self._most_bytes:
            raise TooLarge(f"The document is larger than the space for all stored documents, {limit}; split it.")
        if used + size > self._most_bytes or count + documents > MOST_DOCUMENTS:
            raise Overloaded(
                f"Stored documents are at their limit of {limit} or {MOST_DOCUMENTS} documents; "
                "try again when some have been fetched or have expired."
            )

    def _write(self, id: str, document: Document) -> None:
        folders.write(self._path(id, ".json"), document.model_dump_json().encode(), time.time() + self._lifetime)

    def _path(self, id: str, suffix: str) -> Path:
        return self._folder / (id + suffix)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
