"""What happens around every HTTP handler: the key, the body, errors, events and the log."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import BaseModel

from seqserve.admission.controller import SMALL_BODY_BYTES
from seqserve.admission.tenants import Access, client_address, presented_key
from seqserve.api.exchange import Exchange
from seqserve.api.http.origins import Origins
from seqserve.api.http.transport import body, forms
from seqserve.api.http.transport.connection import CLIENT_LEFT, Request
from seqserve.api.http.transport.connection import Headers as Headers
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, Overloaded, SeqserveError, Unavailable
from seqserve.facade import Inference
from seqserve.tasks.table import TASKS
from seqserve.tasks.task import text_cost, text_limit

STATUSES = {
    "invalid_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "overloaded": 429,
    "internal": 500,
    "unavailable": 503,
    "deadline_exceeded": 504,
}
JSON_LENGTH = "inference-header-content-length"  # the header of a body in which binary tensors follow the JSON
Model = TypeVar("Model", bound=BaseModel)

_NO_ANSWER = 499  # in the log, as nginx writes it
_STATUS_HEADERS: dict[int, Headers] = {401: ((b"www-authenticate", b"Bearer"),)}
_EVENT_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)


class Response(NamedTuple):
    body: bytes
    status: int = 200
    content_type: bytes = b"application/json"
    headers: Headers = ()


Events = AsyncGenerator[bytes, None]  # the first may be empty: an error before it is a status, and after it an event


class Stream(NamedTuple):
    """A 200 whose body comes in pieces. An error after the first piece cuts the connection, so that clients notice."""

    pieces: AsyncGenerator[bytes, None]
    headers: Headers


def to_json(content: Any) -> bytes:
    if isinstance(content, BaseModel):
        return content.__pydantic_serializer__.to_json(content)
    return msgspec.json.encode(content)


def event(name: str | None, content: Any) -> bytes:
    data = to_json(content)
    if not data.isascii():  # Python's clients also end a line at these
        for separator in "\x85\u2028\u2029":
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"


@dataclass(frozen=True)
class Dialect:
    """How a protocol words its errors, and where it takes a key."""

    message_field: str = "error"
    statuses: Mapping[str, int] = field(default_factory=dict)  # where they differ from `STATUSES`
    key_field: str | None = None  # of the body or the query, as well as the Authorization header
    error_event: str | None = "error"

    def describe(self, error: SeqserveError) -> dict[str, Any]:
        return {self.message_field: str(error).encode(errors="replace").decode(), "code": error.code}

    def refuse(self, error: SeqserveError) -> Response:
        status = self.statuses.get(error.code) or STATUSES[error.code]
        headers = _STATUS_HEADERS.get(status, ())
        if isinstance(error, Overloaded):
            headers = ((b"retry-after", b"%d" % error.retry_after),)
        return Response(to_json(self.describe(error)), status, headers=headers)


class HttpExchange(Exchange):
    body = b""
    key: str | None = None  # of the Authorization header, whether or not it is valid
    sends_events = False
    fields: dict[str, Any]  # of the query and the body, for an upload or in a dialect that has a `key_field`

    def __init__(self, inference: Inference, request: Request, path: dict[str, str], method: str | None) -> None:
        self.verb = request.verb
        self.headers = request.headers
        self.path = path
        self.query = request.query
        super().__init__(inference, self.headers.get("x-request-id", ""), method, self.headers)

    @property
    def idempotency_key(self) -> str | None:
        """The same for each attempt at one request."""
        return self.headers.get("idempotency-key") or None

    async def json(self, data: bytes | None = None) -> Any:
        """The body, or `data`, whatever the Content-Type says: curl calls everything a form."""
        data, settings = self.body if data is None else data, self.inference.settings
        arguments = data, self.headers.get("content-type", ""), settings.max_json_depth, settings.max_values
        return await self.compute(len(data), body.parse_json, *arguments)

    async def form(self, model: type[Model]) -> Model:
        """An upload as its route's `request`, whose `bytes` fields take the files. See also `file_name`."""
        fields = await self.compute(len(self.body), forms.fit, model, self.fields, self.inference.settings)
        self.body = b""  # or a large file would be held twice
        return validate(model, fields, strict=False)

    def file_name(self, field: str = "file") -> str:
        """What the client calls an uploaded file, without any folder. It may be empty."""
        file = self.fields.get(field)
        return file.name if isinstance(file, forms.File) else ""

    async def read_fields(self, files: Collection[str] = ()) -> None:
        """A form's field is a string, a `forms.File` if it is among `files`, or a list where it is repeated."""
        content_type = self.headers.get("content-type", "")
        form, stated = forms.parse(self.query, ""), {}
        if self.body and ("json" in content_type.lower() or body.looks_like_json(self.body)):
            if not isinstance(stated := await self.json(), dict):
                raise InvalidRequest("The body must be a JSON object or a form.")
        elif self.body:
            max_text = int(self.inference.settings.max_text_bytes)
            form |= await self.compute(len(self.body), forms.parse, self.body, content_type, files, max_text)
        self.fields = {name: values if values[1:] else values[0] for name, values in form.items()} | stated


@dataclass(frozen=True)
class Route:
    """`request` and `reply` put it into the OpenAPI document, with its handler's docstring.

    A `request` with a field of `bytes` makes the route an upload, which its handler reads with `exchange.form`.
    """

    verbs: str
    path: str
    handler: Callable[[HttpExchange], Awaitable[Response | Events | Stream]]
    access: Access = "api"
    method: str | None = None  # the task's name; its limit and cost apply
    dialect: Dialect = Dialect()
    is_probe: bool = False  # logged only at the level debug
    request: type[BaseModel] | None = None
    reply: type[BaseModel] | None = None
    limit: Callable[[Settings], int] | None = None  # the largest body, where the route has a limit of its own
    media_types: tuple[str, ...] = ()  # of the replies that are not JSON


class Endpoint:
    """A route of one server."""

    def __init__(self, route: Route, inference: Inference, origins: Origins) -> None:
        self.verbs = route.verbs.replace("GET", "GET HEAD").split()
        self._route = route
        self._inference, self._origins = inference, origins
        task = TASKS[route.method] if route.method else None
        self._limit = (route.limit or (task.body_limit if task else text_limit))(inference.settings)
        if route.access == "open" and not route.limit:
            self._limit = min(self._limit, SMALL_BODY_BYTES)
        self._binary_cost = task.cost if task else text_cost
        self._files = forms.file_fields(route.request)
        self._has_body = bool(route.dialect.key_field or {"POST", "PUT", "PATCH"} & set(self.verbs))

    async def answer(self, request: Request, path: dict[str, str], other_verbs: Sequence[str] = ()) -> None:
        """With `other_verbs`, the answer is that the path takes only those."""
        route = self._route
        exchange = HttpExchange(self._inference, request, path, None if other_verbs else route.method)
        request.reply_headers += ((b"x-request-id", exchange.id.encode()),)
        try:
            if other_verbs:
                error = exchange.fail(InvalidRequest(f"This route takes {other_verbs[0]}, not {request.verb}."))
                allow = (b"allow", ", ".join(other_verbs).encode())
                return await _send(request, route.dialect.refuse(error)._replace(status=405, headers=(allow,)))
            await self._admit(exchange, request)
            answer = await route.handler(exchange)
            if isinstance(answer, Response):
                return await _send(request, answer)
            if not isinstance(answer, Stream):
                exchange.sends_events, answer = True, Stream(answer, _EVENT_HEADERS)
            await _send_stream(request, answer)
        except asyncio.CancelledError as cancellation:  # nothing awaits this task, so it may end here
            request.is_last = True
            if CLIENT_LEFT in cancellation.args:
                exchange.outcome["code"] = "cancelled"
            else:
                await self._fail(exchange, request, Unavailable("The server is stopping; send the request again."))
        except Exception as error:
            await self._fail(exchange, request, error)
        finally:
            status = request.status or _NO_ANSWER
            exchange.finish(route.is_probe, {"protocol": "http", "route": route.path, "status": status})

    async def _admit(self, exchange: HttpExchange, request: Request) -> None:
        """Check the origin and the key and read the body, in that order unless the key may be in the body."""
        access, key_field, headers = self._route.access, self._route.dialect.key_field, request.headers
        self._origins.check(headers, request.verb, access == "open", self._route.method is not None)
        tenants, controller = self._inference.tenants, self._inference.controller
        address, header = client_address(headers.get("x-forwarded-for"), request.address), headers.get("authorization")
        exchange.key = key = header and presented_key(header.encode("latin-1").decode(errors="surrogateescape"))
        is_key_in_body = key_field and not key and tenants.needs_key(access)
        exchange.context = tenants.authenticate("open" if is_key_in_body else access, key, address)
        exchange.permit = await controller.admit(exchange.context)
        request.guard.admitted()
        cost = self._binary_cost if self._files or JSON_LENGTH in headers else text_cost
        if self._has_body:
            exchange.body = await body.read(request, exchange, self._limit, cost)
            if key_field or self._files:
                await exchange.read_fields(self._files)
        stated = exchange.fields.pop(key_field, None) if key_field else None
        if is_key_in_body:
            exchange.context = tenants.authenticate(access, stated if isinstance(stated, str) else None, address)
            unauthenticated, exchange.permit = exchange.permit, await controller.admit(exchange.context)
            unauthenticated.release()
            exchange.permit.hold(len(exchange.body))
            await exchange.permit.reserve(cost(len(exchange.body)))
        elif stated and not key and isinstance(stated, str):  # where none is needed, it still tells clients apart
            exchange.context = tenants.authenticate(access, stated, address)

    async def _fail(self, exchange: HttpExchange, request: Request, cause: Exception) -> None:
        dialect, error = self._route.dialect, exchange.fail(cause)
        with suppress(asyncio.CancelledError):  # the client may leave meanwhile
            if not request.status:
                await _send(request, dialect.refuse(error))
            elif not exchange.sends_events:
                request.is_last = True
            elif request.is_streaming:
                await request.stream(event(dialect.error_event, dialect.describe(error)))
                await request.stream(b"")


def _send(request: Request, response: Response) -> Awaitable[None]:
    return request.reply(response.status, ((b"content-type", response.content_type), *response.headers), response.body)


async def _send_stream(request: Request, stream: Stream) -> None:
    async with aclosing(stream.pieces):
        async for data in stream.pieces:
            if not request.status:
                await request.start_stream(stream.headers)
            if data:
                await request.stream(data)
    await request.stream(b"")
