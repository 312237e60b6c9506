"""What a front end and the supervisor say to each other. Most of it is `Backend` and `Frontend`, call by call."""

from msgspec import Struct

from seqserve import errors
from seqserve.contracts.backend import LeaseRequest, ModelSnapshot, VersionLost, VersionSnapshot
from seqserve.contracts.messages import Answer, Job, Tokens
from seqserve.contracts.tenants import Tenant
from seqserve.errors import ModelError, QuotaExceeded, SeqserveError

_TOLD_APART = {kind.__name__: kind for kind in (VersionLost, ModelError)}  # from others of their code


class Message(Struct, tag=True, array_like=True):
    pass


class Error(Struct, array_like=True):
    kind: str
    message: str
    retry_after: int = 0  # only of a quota

    @classmethod
    def of(cls, error: SeqserveError) -> "Error":
        kind = next((name for name, kind in _TOLD_APART.items() if isinstance(error, kind)), error.code)
        return cls(
            kind,
            str(error).encode(errors="replace").decode(),
            error.retry_after if isinstance(error, QuotaExceeded) else 0,
        )

    def exception(self) -> SeqserveError:
        if self.retry_after:
            return QuotaExceeded(self.message, self.retry_after)
        kind = _TOLD_APART.get(self.kind)
        return kind(self.message) if kind else errors.from_code(self.kind, self.message)


class Question(Message, kw_only=True):
    """It gets one `Reply`."""

    id: int = 0


class Reply(Message):
    id: int
    value: bytes = b""
    error: Error | None = None


# From a front end. It numbers its leases itself.


class Acquire(Message):
    """The answer is `Granted` or `Ended`."""

    lease: int
    request: LeaseRequest


class Submit(Message):
    lease: int
    jobs: list[Job]


class Cancel(Message):
    lease: int
    job_ids: list[int]


class Release(Message):
    lease: int


class LoadModel(Question):
    model: str


class UnloadModel(Question):
    model: str


class Scrape(Question):
    """For the whole server's metrics."""


class TakeQuota(Question):
    tenant: str


class ChargeQuota(Message):
    tenant: str
    tokens: int


class Ping(Question):
    """Whether the supervisor still runs."""


ToSupervisor = (
    Acquire | Submit | Cancel | Release | LoadModel | UnloadModel | Scrape | TakeQuota | ChargeQuota | Ping | Reply
)


# From the supervisor.


class Granted(Message):
    lease: int
    load_id: int
    version: VersionSnapshot | None  # left out where it is the last that came with this `load_id`


class Started(Message):
    lease: int
    step_seconds: float


class Event(Message):
    lease: int
    event: Tokens | Answer


class Ended(Message):
    lease: int
    error: Error


class Changed(Message):
    """A snapshot, with None for each model that is as it was."""

    models: dict[str, ModelSnapshot | None]
    ready: bool


class TenantsChanged(Message):
    """The supervisor alone reads the file, so a front end that starts beside a bad one has the last good one."""

    listed: list[Tenant]


class Forget(Message):
    load_id: int


class Drain(Message):
    hurry: bool


class Prepare(Question):
    version: VersionSnapshot


class Listen(Question):
    """Open the ports."""


class Measure(Question):
    """For the front end's own metrics."""


ToFrontend = (
    Granted | Started | Event | Ended | Changed | TenantsChanged | Forget | Drain | Prepare | Listen | Measure | Reply
)
