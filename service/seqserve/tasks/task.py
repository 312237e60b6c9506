"""What a task is. The routes, gRPC methods, limits, metrics and client all follow from it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from seqserve.contracts.schema import ModelRequest, Reply
from seqserve.contracts.settings import Settings
from seqserve.inference.call import Call
from seqserve.inference.model import Kind, Listing

Request = TypeVar("Request", bound=ModelRequest)
Result = TypeVar("Result", bound=Reply)

TEXT_EXPANSION = 8  # text takes so many times more memory to work on than sound or a binary tensor of its size


def text_limit(settings: Settings) -> int:
    return settings.max_text_bytes


def text_cost(size: int) -> int:
    return size


@dataclass(frozen=True)
class RowMapping:
    """How a row of a dataset becomes a task's input, and its result the row's `output`. Most tasks need state none."""

    # The request's field that a row fills. By default `file`, `text`, `input`, `inputs` or `series`.
    input: str | None = None
    # The result's field that becomes `output`. By default `text`, or else the whole result.
    output: str | None = None
    # Fields that have a value for each input. Unless an option sets one, it comes from the column of its name.
    paired: tuple[str, ...] = ()
    # Makes the input from a column's name and its cell.
    from_cell: Callable[[str, Any], Any] = lambda column, cell: cell


@dataclass(frozen=True, eq=False)
class Task(Generic[Request, Result]):
    """The task `translate_file` is `POST /v1/translate/file`, and `TranslateFile` and `TranslateFileStream` in gRPC.

    `run` validates and queues a request, and gives its reply. A task with `events` gives an iterator instead, of those
    if the request has `stream` set, and of the reply last. A request with a field of `bytes` is an upload.
    """

    name: str
    description: str  # for the OpenAPI document
    request: type[Request]
    reply: type[Result]
    run: Callable[[Request, Call], Awaitable[Result | AsyncIterator[BaseModel]]]
    model_kind: Kind = "generating"
    events: Mapping[str, type[BaseModel]] = field(default_factory=dict)  # by name
    body_limit: Callable[[Settings], int] = text_limit
    cost: Callable[[int], int] = text_cost  # what so many bytes, unless they are JSON, take of a caller's allowance
    rows: RowMapping = RowMapping()  # for jobs and `seqserve run`
    fits: Callable[[Listing], bool] = lambda model: True  # which models of its kind it can use

    @property
    def path(self) -> str:
        return "/v1/" + self.name.replace("_", "/")

    @property
    def rpc(self) -> str:
        return self.name.title().replace("_", "")

    def event_name(self, event: BaseModel) -> str:
        return next((name for name, kind in self.events.items() if isinstance(event, kind)), "result")
