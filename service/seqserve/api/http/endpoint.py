"""What happens around every HTTP handler: the key, the body, errors, events and the log."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from seqserve.api import keys
from seqserve.api.exchange import Exchange
from seqserve.api.http import body, forms
from seqserve.api.http.connection import CLIENT_LEFT
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, SeqserveError, Unavailable
from seqserve.inference.facade import Inference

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
Headers = tuple[tuple[bytes, bytes], ...]
Model = TypeVar("Model", bound=BaseModel)

_LARGE_FORM = 16 << 10  # bytes from which a form is read in a thread
_NO_ANSWER = 499  # in the log, as nginx writes it
_STATUS_HEADERS: dict[int, Headers] = {401: ((b"www-authenticate", b"Bearer"),), 429: ((b"retry-after", b"1"),)}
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

    def describe(self, error: SeqserveError) -> dict[str, str]:
        return {self.message_field: str(error).encode(errors="replace").decode(), "code": error.code}

    def refuse(self, error: SeqserveError) -> Response:
        status = self.statuses.get(error.code) or STATUSES[error.code]
        return Response(to_json(self.describe(error)), status, headers=_STATUS_HEADERS.get(status, ()))


class HttpExchange(Exchange):
    body = b""
    fields: dict[str, Any]  # of the query and the body, for an upload or in a dialect that has a `key_field`

    def __init__(self, inference: Inference, scope: Scope, method: str | None) -> None:
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.path: dict[str, str] = scope["path_params"]
        self.query: bytes = scope["query_string"]
        self.status = 0
        super().__init__(inference, self.headers.get("x-request-id", ""), method)

    async def json(self, data: bytes | None = None) -> Any:
        """The body, or `data`, whatever the Content-Type says: curl calls everything a form."""
        data = self.body if data is None else data
        arguments = data, self.headers.get("content-type", ""), self.inference.settings.max_json_depth
        if len(data) > body.LARGE:
            return await asyncio.to_thread(body.parse_json, *arguments)
        return body.parse_json(*arguments)

    async def form(self, model: type[Model]) -> Model:
        """An upload as its route's `request`, whose `bytes` fields take the files. See also `file_name`."""
        fields = await asyncio.to_thread(forms.fit, model, self.fields, self.inference.settings.max_json_depth)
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
        elif len(self.body) > _LARGE_FORM:
            form |= await asyncio.to_thread(forms.parse, self.body, content_type, files)
        elif self.body:
            form |= forms.parse(self.body, content_type, files)
        self.fields = {name: values if values[1:] else values[0] for name, values in form.items()} | stated


@dataclass(frozen=True)
class Route:
    """`request` and `reply` put it into the OpenAPI document, with its handler's docstring.

    A `request` with a field of `bytes` makes the route an upload, which its handler reads with `exchange.form`.
    """

    verbs: str
    path: str
    handler: Callable[[HttpExchange], Awaitable[Response | Events]]
    access: keys.Access = "api"
    method: str | None = None  # the facade's; `predict` has the larger limit on its body
    dialect: Dialect = Dialect()
    is_probe: bool = False  # logged only at the level debug
    request: type[BaseModel] | None = None
    reply: type[BaseModel] | None = None
    limit: Callable[[Settings], int] | None = None  # the largest body, where the route has a limit of its own
    media_types: tuple[str, ...] = ()  # of the replies that are not JSON


class Endpoint:
    """A route as a plain ASGI application, which costs a fraction of a FastAPI path operation."""

    def __init__(self, route: Route, inference: Inference, allowance: body.Allowance) -> None:
        settings = inference.settings
        self._route = route
        self._inference = inference
        self._allowance = allowance
        self._keys = keys.Keys(settings)
        self._limit = settings.max_tensor_bytes if route.method == "predict" else settings.max_text_bytes
        if route.limit:
            self._limit = route.limit(settings)
        self._files = forms.file_fields(route.request)
        self._verbs = route.verbs.replace("GET", "GET HEAD").split()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route
        exchange = HttpExchange(self._inference, scope, route.method)
        try:
            answer = await self._answer(exchange, scope["method"], receive)
            if isinstance(answer, Response):
                await _send(exchange, answer, send)
            else:
                await _send_events(exchange, answer, send)
        except asyncio.CancelledError as cancellation:  # nothing awaits this task, so it may end here
            if CLIENT_LEFT in cancellation.args:
                exchange.outcome["code"] = "cancelled"
            else:
                await self._fail(exchange, Unavailable("The server is stopping; send the request again."), send)
        except Exception as error:
            await self._fail(exchange, error, send)
        finally:
            self._allowance.release(exchange)
            exchange.log(route.is_probe, protocol="http", route=route.path, status=exchange.status or _NO_ANSWER)

    async def _answer(self, exchange: HttpExchange, verb: str, receive: Receive) -> Response | Events:
        route = self._route
        if self._verbs and verb not in self._verbs:
            exchange.method = None
            refusal = route.dialect.refuse(
                exchange.fail(InvalidRequest(f"This route takes {self._verbs[0]}, not {verb}."))
            )
            return refusal._replace(status=405, headers=((b"allow", ", ".join(self._verbs).encode()),))
        header = exchange.headers.get("authorization")
        key = header and keys.presented(header.encode("latin-1").decode(errors="surrogateescape"))
        key_field = route.dialect.key_field
        if key or not key_field:
            self._keys.check(route.access, key)
        if key_field or route.verbs == "POST":
            hold = partial(self._allowance.hold, exchange)
            exchange.body = await body.read(receive, exchange.headers, self._limit, hold)
            hold(len(exchange.body))
        if key_field or self._files:
            await exchange.read_fields(self._files)
        if key_field:
            in_fields = exchange.fields.pop(key_field, None)
            self._keys.check(route.access, key or (in_fields if isinstance(in_fields, str) else None))
        return await route.handler(exchange)

    async def _fail(self, exchange: HttpExchange, cause: Exception, send: Send) -> None:
        dialect, error = self._route.dialect, exchange.fail(cause)
        with suppress(asyncio.CancelledError):  # the client may leave meanwhile
            if exchange.status:
                await send({"type": "http.response.body", "body": event(dialect.error_event, dialect.describe(error))})
            else:
                await _send(exchange, dialect.refuse(error), send)


async def _start(exchange: HttpExchange, status: int, headers: Headers, send: Send) -> None:
    identified = [*headers, (b"x-request-id", exchange.id.encode())]
    await send({"type": "http.response.start", "status": status, "headers": identified})
    exchange.status = status


async def _send(exchange: HttpExchange, response: Response, send: Send) -> None:
    content = (b"content-type", response.content_type), (b"content-length", b"%d" % len(response.body))
    await _start(exchange, response.status, content + response.headers, send)
    await send({"type": "http.response.body", "body": response.body})


async def _send_events(exchange: HttpExchange, events: Events, send: Send) -> None:
    async with aclosing(events):
        async for data in events:
            if not exchange.status:
                await _start(exchange, 200, _EVENT_HEADERS, send)
            if data:
                await send({"type": "http.response.body", "body": data, "more_body": True})
    await send({"type": "http.response.body"})
