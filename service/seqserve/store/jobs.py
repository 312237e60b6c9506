"""Stored jobs, in a folder that several processes share without a lock. Each job is a folder, named for its id.

    job.json, options.json, input    what was asked for; these never change
    claim.N                          who works on it, with the results so far; see `claims.py`
    progress.json                    its status while it is unfinished
    outcome.json, result             its final status and its result; the input and the claims then go
    fetched                          marks a result that its client has been sent, and that may go early

A job and each file appear whole, by a rename. Names that begin with a dot are on their way in or out.
"""

import errno
import json
import os
import re
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, ByteSize

from seqserve.contracts.jobs import JobState
from seqserve.errors import NotFound, Overloaded, TooLarge, Unavailable
from seqserve.store import claims, shares
from seqserve.store.durability import fsync

MAX_JOBS = 5000
KEEP_FETCHED_S = 300  # a server cannot tell whether what it sent has arrived
ID = re.compile("[0-9A-F]{32}")

_BLOCK_BYTES = 4096  # that even the smallest file takes
_KEEP_LEFTOVERS_S = 3600
_KEEP_UNTOUCHED_S = 30 * 86400  # for an unfinished job that no server works on
MISSING = "There is no such job: its id is wrong, or it has expired or been deleted."


class DiskError(Unavailable):
    """The folder is full, or cannot be written."""


class Record(BaseModel):
    format: Literal[1] = 1
    task: str
    tenant: str | None  # None for a document from before there were tenants
    client: str = ""
    protocol: Literal["jobs", "deepl", "libretranslate"] = "jobs"  # whose routes alone show it
    key_digest: str = ""  # of a document's key
    created: float
    name: str = ""
    has_rows: bool = False  # or else it is the task's own file
    column: str | None = None
    encoding: str | None = None
    store: str = ""  # with `models`, what its server served; one that serves something else leaves the job alone
    models: list[str] = []


class Status(BaseModel):
    state: JobState = "queued"
    done: int = 0
    total: int = 1
    failed_rows: int = 0
    flagged_rows: int = 0
    error: str | None = None
    error_code: str = "internal"
    warnings: list[str] = []
    flags: list[str] = []
    models: list[str] = []
    input_tokens: int = 0
    output_tokens: int = 0
    characters: int = 0
    result_name: str = ""
    media_type: str = ""
    expires: float | None = None

    @property
    def is_finished(self) -> bool:
        return self.state in ("done", "failed")


class _Stored(NamedTuple):
    changed: int  # the time of its folder
    tenant: str | None
    size: int
    expires: float | None  # None while it is unfinished


class JobFolder:
    """Every method blocks. One that stores raises Overloaded or TooLarge at the limit, and DiskError."""

    def __init__(self, folder: Path, max_bytes: int, tenants: Callable[[], Collection[str]] = tuple) -> None:
        """Each of the `tenants` has a part of the limits that no other can take."""
        self.path, self.max_bytes, self._tenants = folder, max_bytes, tenants
        self._known: dict[str, _Stored] = {}  # so that a finished job is measured once

    def create(
        self, id: str, record: Record, options: Mapping[str, Any], content: bytes, check: Callable[[Path], Status]
    ) -> None:
        """A job that has this id already stays as it is. `check` is given the stored input, and may refuse it."""
        with suppress(NotFound):
            self.status(id)
            return
        if self.is_finished(id):  # and has expired
            self.delete(id)
        encoded = json.dumps(options).encode()
        self._make_room(record.tenant, _blocks(len(content)) + _blocks(len(encoded)) + 2 * _BLOCK_BYTES, jobs=1)
        with self.adding(id, record) as folder:
            write(folder / "options.json", encoded)
            write(folder / "input", content)
            self._make_room(record.tenant, 0)  # others may have stored theirs meanwhile
            write(folder / "progress.json", check(folder / "input").model_dump_json().encode())

    @contextmanager
    def adding(self, id: str, record: Record) -> Iterator[Path]:
        """A folder to fill, which then becomes the job, unless another process has added that meanwhile."""
        staging = self.path / f".new-{secrets.token_hex(8)}"
        try:
            with explained():
                self.path.mkdir(0o770, parents=True, exist_ok=True)
                staging.mkdir(0o770)
                write(staging / "job.json", record.model_dump_json().encode())
                yield staging
                try:
                    staging.rename(self.path / id)
                except OSError:
                    if not (self.path / id).is_dir():
                        raise
                fsync(self.path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def ids(self) -> list[str]:
        return list(filter(ID.fullmatch, _names(self.path)))

    def unfinished(self) -> list[str]:
        finished = {id for id, stored in self._known.items() if stored.expires}
        return [id for id in self.ids() if id not in finished and not self.is_finished(id)]

    def is_finished(self, id: str) -> bool:
        return (self.path / id / "outcome.json").exists()

    def record(self, id: str) -> Record:
        """Raises NotFound, also for a job of a later format."""
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            if ID.fullmatch(id):
                return Record.model_validate_json((self.path / id / "job.json").read_bytes())
        raise NotFound(MISSING)

    def status(self, id: str) -> Status:
        """Of a job whose record has been read. Raises NotFound."""
        for name in ("outcome.json", "progress.json"):
            with suppress(FileNotFoundError, ValueError):
                status = Status.model_validate_json((self.path / id / name).read_bytes())
                if status.expires and self._has_expired(id, status.expires):
                    break
                return status
        raise NotFound(MISSING)

    def options(self, id: str) -> dict[str, Any]:
        return dict(json.loads((self.path / id / "options.json").read_bytes()))

    def report(self, id: str, status: Status) -> None:
        with explained():
            write(self.path / id / "progress.json", status.model_dump_json().encode())

    def finish(self, id: str, status: Status, write_result: Callable[[BinaryIO], object] | None = None) -> None:
        """The first outcome stands."""
        folder = self.path / id
        working = [folder / "input", folder / "options.json", *claims.journals(folder)]
        with explained():
            if write_result and not self.is_finished(id):
                for leftover in folder.glob(".result-*"):
                    leftover.unlink(missing_ok=True)
                with replacing(folder / "result") as file:
                    write_result(file)
                    file.flush()
                    self.require_room(self.record(id).tenant, -sum(_blocks(path.stat().st_size) for path in working))
            if not self.is_finished(id):
                write(folder / "outcome.json", status.model_dump_json().encode())
                fsync(folder)
            for path in working:
                path.unlink(missing_ok=True)

    def result(self, id: str) -> BinaryIO:
        try:
            return (self.path / id / "result").open("rb")
        except FileNotFoundError:
            raise NotFound(MISSING) from None

    def mark_fetched(self, id: str) -> None:
        with suppress(OSError):
            (self.path / id / "fetched").touch()

    def delete(self, id: str) -> None:
        doomed = self.path / f".old-{secrets.token_hex(8)}"
        with explained(), suppress(FileNotFoundError):
            (self.path / id).rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)

    def sweep(self) -> None:
        """Delete what has expired, and what a crash has left."""
        now = time.time()
        for name, stored in self._survey().items():
            with suppress(OSError, NotFound):
                if stored.expires:
                    if self._has_expired(name, stored.expires):
                        self.delete(name)
                elif name.startswith("."):
                    if (self.path / name).stat().st_mtime < now - _KEEP_LEFTOVERS_S:
                        shutil.rmtree(self.path / name)
                elif (self.path / name).stat().st_mtime < now - _KEEP_UNTOUCHED_S and self.record(name):
                    self.delete(name)

    def require_room(self, tenant: str | None, size: int = 0) -> None:
        """For a job that grows. Raises Overloaded where it can wait for others to expire, and otherwise TooLarge."""
        try:
            self._make_room(tenant, size)
        except Overloaded:
            if not self._fits([each for each in self._survey().values() if not each.expires], tenant, size):
                raise self.too_large() from None
            raise

    def too_large(self) -> TooLarge:
        return TooLarge(
            f"The job does not fit your share of the space for jobs and documents, {self._limit}; split it."
        )

    @property
    def _limit(self) -> str:
        return f"{ByteSize(self.max_bytes).human_readable()} (--max-stored-bytes)"

    def _make_room(self, tenant: str | None, size: int, jobs: int = 0) -> None:
        def fits() -> bool:
            return self._fits(self._survey().values(), tenant, size, jobs)

        if not self._fits([], tenant, size):
            raise self.too_large()
        if fits():
            return
        self.sweep()
        for marker in list(self.path.glob("[!.]*/fetched")) if not fits() else ():
            self.delete(marker.parent.name)
        if not fits():
            raise Overloaded(
                f"Stored jobs and documents fill your share of {self._limit} or of {MAX_JOBS} in number; "
                "delete some, or wait until they expire."
            )

    def _fits(self, stored: Collection[_Stored], tenant: str | None, size: int, jobs: int = 0) -> bool:
        tenants, counts, sizes = self._tenants(), Counter(each.tenant for each in stored), Counter[str | None]()
        for each in stored:
            sizes[each.tenant] += each.size
        has_place = not jobs or shares.fits(counts, tenant, jobs, MAX_JOBS, tenants)
        return has_place and shares.fits(sizes, tenant, size, self.max_bytes, tenants)

    def _survey(self) -> dict[str, _Stored]:
        earlier, found = self._known, {}
        for name in _names(self.path):
            with suppress(OSError, ValueError):  # it has gone meanwhile, or is not ours
                known, changed = earlier.get(name), (self.path / name).stat().st_mtime_ns
                is_same = known and known.expires and known.changed == changed
                found[name] = known if known and is_same else self._measure(name, changed, known)
        self._known = found
        return found

    def _measure(self, name: str, changed: int, known: _Stored | None) -> _Stored:
        folder, tenant = self.path / name, known.tenant if known else None
        with os.scandir(folder) as entries:
            sizes = {entry.name: _blocks(entry.stat().st_size) for entry in entries}
        if tenant is None and "job.json" in sizes:
            tenant = json.loads((folder / "job.json").read_bytes()).get("tenant")
        if "outcome.json" not in sizes or name.startswith("."):
            return _Stored(changed, tenant, sum(sizes.values()), None)
        expires = Status.model_validate_json((folder / "outcome.json").read_bytes()).expires
        return _Stored(changed, tenant, sizes.get("result", 0) + 2 * _BLOCK_BYTES, expires)

    def _has_expired(self, id: str, expires: float) -> bool:
        with suppress(OSError):
            expires = min(expires, (self.path / id / "fetched").stat().st_mtime + KEEP_FETCHED_S)
        return expires <= time.time()


@contextmanager
def explained() -> Iterator[None]:
    """An OSError becomes DiskError, with its cause."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskError(
                f"The disk of the server's --data-dir is full ({error.strerror}); free some space."
            ) from None
        advice = "start the server with a --data-dir that it may write"
        raise DiskError(f"Jobs and documents cannot be stored ({error.strerror}); {advice}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A reader sees all of the new file or none of it, however many processes write it."""
    staging = path.with_name(f".{path.name}-{secrets.token_hex(8)}")
    try:
        with staging.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def _names(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in entries]
    return []


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
