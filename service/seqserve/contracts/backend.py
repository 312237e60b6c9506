"""The one boundary between users' data and workers. Above it are text, files and sound; below it, jobs."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from msgspec import Struct

from seqserve.contracts.context import DEFAULT_CONTEXT, RequestContext
from seqserve.contracts.messages import Answer, Job, Loaded, Tokens
from seqserve.contracts.schema import LoadState
from seqserve.errors import SeqserveError, Unavailable


class VersionLost(Unavailable):
    """A version stopped before its requests had finished. Another may take them."""


class VersionSnapshot(Struct):
    model: str
    version: str
    state: LoadState
    error: str | None = None
    traffic: float = 0.0  # its share of the requests that name no version, from 0 to 1
    digest: str = ""  # changes with its files and with the settings that it runs with
    folder: str = ""
    config: dict[str, Any] = {}  # a dumped `ModelConfig`
    manifest: bytes | None = None  # a generating model's, as JSON
    loaded: Loaded | None = None  # what its workers found, when it was last in memory
    load_id: int = 0  # tells one stay in memory from another; 0 while it is not there
    warnings: list[str] = []
    arrived: float = 0  # when its model came into the store
    evaluation: dict[str, float] = {}  # its scores on the model's examples
    held_back: str | None = None  # why the gate gives it no traffic

    @property
    def serves(self) -> bool:
        return self.state in ("ready", "idle") or (self.state == "loading" and self.config["load"] == "on_demand")


class ModelSnapshot(Struct):
    name: str
    versions: dict[str, VersionSnapshot]  # lowest first
    default: str | None  # the version with the most traffic, or else the one that is nearest to serving
    error: str | None = None
    warnings: list[str] = []
    unloaded: bool = False  # by an operator


class Snapshot(Struct):
    """Plain data that is never changed. A model that has not changed is the same object as in the snapshot before."""

    models: dict[str, ModelSnapshot]
    ready: bool  # the first models have loaded or failed, and `--require` is met


class LeaseRequest(Struct, array_like=True):
    model: str
    version: str | None = None  # by default as `traffic` says
    segments: int = 1  # roughly, for its places in the queue
    divisible: bool = True  # it can be fed to the queue a window at a time
    is_admitted: bool = False  # it has had another lease, and a full queue does not turn it away
    is_seeded: bool = False  # its samples can be repeated
    context: RequestContext = DEFAULT_CONTEXT  # with no deadline, it fails after `--stall-timeout` without progress


class Receiver(Protocol):
    """Hears what becomes of a lease's jobs. It is called on the event loop, and may call the lease."""

    def started(self, step_seconds: float) -> None:
        """The lease's first job has had its first step, which took so long."""

    def receive(self, event: Tokens | Answer) -> None:
        """Each job that is not cancelled gets exactly one answer, unless the lease fails."""

    def fail(self, error: SeqserveError) -> None:
        """Nothing more will come."""


class Lease(Protocol):
    """A place in one version's queue. The version stays in memory until `close`."""

    @property
    def version(self) -> VersionSnapshot: ...

    def submit(self, jobs: Sequence[Job]) -> None:
        """Job ids must be unique among all of the backend's callers."""

    def cancel(self, job_ids: Collection[int]) -> None: ...

    def close(self) -> None:
        """Cancel what is unanswered. It may be called again."""


class Frontend(Protocol):
    """What a backend tells the side that holds users' data."""

    async def prepare(self, version: VersionSnapshot) -> None:
        """Get ready for a version while its workers load. A ModelError fails the version."""

    def forget(self, load_id: int) -> None:
        """A version that was prepared has left memory."""

    def changed(self) -> None:
        """There is a new snapshot."""


class Backend(Protocol):
    def attach(self, frontend: Frontend) -> None: ...

    def snapshot(self) -> Snapshot: ...

    async def lease(self, request: LeaseRequest, receiver: Receiver) -> Lease:
        """It may wait for a load. Raises Overloaded, or what `lookup.find` does."""

    async def load(self, model: str) -> None:
        """Undo `unload`, try failed versions again, and wait for the outcome."""

    async def unload(self, model: str) -> None: ...

    async def metrics(self) -> bytes:
        """The whole server's, in Prometheus's text format."""
