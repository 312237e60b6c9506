"""How a request reaches its models. `local.py` and `remote.py` are the two ways."""

from collections.abc import Generator
from typing import Protocol, TypeVar

from pydantic import BaseModel

from seqserve.client.jobs import JobTransport
from seqserve.contracts.glossaries import GlossaryInfo, NewGlossary
from seqserve.contracts.schema import ModelList, PredictReply, PredictRequest
from seqserve.contracts.tenants import TenantUsage
from seqserve.tasks.task import Request, Result, Task

Reply = TypeVar("Reply", bound=BaseModel)


class Transport(Protocol):
    """Methods block, may be called from many threads, and raise only `seqserve.errors`."""

    def call(self, task: Task[Request, Result], request: Request) -> Result: ...

    def stream(self, task: Task[Request, Result], request: Request) -> Generator[BaseModel, None, None]:
        """Its events and then its reply. Closing it ends the work."""

    def predict(self, request: PredictRequest) -> PredictReply:
        """The inputs are numpy arrays."""

    def glossaries(self, verb: str, given: NewGlossary | str | None, reply: type[Reply]) -> Reply:
        """What `verb` does on /v1/glossaries: with a new glossary, an id, or nothing."""

    def assign_glossary(self, id: str, tenant: str) -> GlossaryInfo: ...

    def usage(self) -> TenantUsage: ...
    def jobs(self) -> JobTransport: ...

    def models(self) -> ModelList: ...

    def close(self) -> None: ...
