"""Moves documents of format 1, which had a folder of their own, among the jobs.

`ID.json` is such a document's record, and that file's time of modification is when it expires. `ID.in` is its upload,
until `ID.out`, the translation, takes its place.
"""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from seqserve.errors import Unavailable
from seqserve.store.jobs import ID, JobFolder, Record, Status, write


class _Document(BaseModel):
    format: Literal[1] = 1
    key_digest: str = ""
    state: Literal["queued", "translating", "done", "error"] = "queued"
    request: dict[str, Any] = {}
    error: str | None = None
    name: str = ""
    media_type: str = ""
    characters: int = 0
    warnings: list[str] = []
    flags: list[str] = []


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def migrate_all(old: Path, jobs: JobFolder) -> None:
    for path in old.glob("*.json"):
        with suppress(Unavailable):  # whoever asks for it is told
            migrate(old, jobs, path.stem)


def migrate(old: Path, jobs: JobFolder, id: str) -> None:
    """The document keeps its id, its key and its expiry, and has no owner. Its old files go only once it is a job."""
    if not ID.fullmatch(id):
        return
    try:
        expires = (old / f"{id}.json").stat().st_mtime
        document = _Document.model_validate_json((old / f"{id}.json").read_bytes())
    except (OSError, ValueError):
        return
    try:
        if expires > time.time():
            _add(old, jobs, id, document, expires)
    except Unavailable:
        if not (jobs.path / id).exists():  # or else another replica was quicker
            raise
    for suffix in (".in", ".out", ".json"):
        with suppress(OSError):
            (old / (id + suffix)).unlink()


def _add(old: Path, jobs: JobFolder, id: str, document: _Document, expires: float) -> None:
    record = Record(
        task="translate_file",
        tenant=None,
        protocol="libretranslate" if document.key_digest == digest("") else "deepl",
        key_digest=document.key_digest,
        created=time.time(),
        name=document.request.get("name", document.name),
    )
    kept = document.model_dump(include={"error", "media_type", "characters", "warnings", "flags"})
    with jobs.adding(id, record) as folder:
        if document.state in ("queued", "translating"):
            write(folder / "input", (old / f"{id}.in").read_bytes())
            write(folder / "options.json", json.dumps(document.request).encode())
            write(folder / "progress.json", Status().model_dump_json().encode())
            return
        if is_done := document.state == "done":
            write(folder / "result", (old / f"{id}.out").read_bytes())
        status = Status(state="done" if is_done else "failed", result_name=document.name, expires=expires, **kept)
        write(folder / "outcome.json", status.model_dump_json().encode())
