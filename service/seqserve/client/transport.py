"""How a request reaches its models. `local.py` and `remote.py` are the two ways."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from pydantic import BaseModel

from seqserve.contracts.glossaries import NewGlossary
from seqserve.contracts.schema import ModelList, ModelRequest, PredictReply, PredictRequest

Reply = TypeVar("Reply", bound=BaseModel)


@dataclass(frozen=True)
class Task(Generic[Reply]):
    method: str  # the facade's
    path: str
    reply: type[Reply]
    events: Mapping[str, type[BaseModel]] = field(default_factory=dict)  # before a stream's reply, by name


class Transport(Protocol):
    """Methods block, may be called from many threads, and raise only `seqserve.errors`."""

    def call(self, task: Task[Reply], request: ModelRequest) -> Reply: ...

    def stream(self, task: Task[Reply], request: ModelRequest) -> Generator[BaseModel, None, None]:
        """Its events and then its reply. Closing it ends the work."""

    def predict(self, request: PredictRequest) -> PredictReply:
        """The inputs are numpy arrays."""

    def glossaries(self, verb: str, given: NewGlossary | str | None, reply: type[Reply]) -> Reply:
        """What `verb` does on /v1/glossaries: with a new glossary, an id, or nothing."""

    def models(self) -> ModelList: ...

    def close(self) -> None: ...
