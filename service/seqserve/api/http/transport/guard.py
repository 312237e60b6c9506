"""What uvicorn leaves out of a connection: bounds on heads and on stalled clients, and cancelling for one who left.

A `Guard` stands between the socket and uvicorn's protocol, and knows that only as an `asyncio.Protocol`.
"""

import asyncio
import select
import time
from typing import Any

import httptools
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from seqserve.api.http.transport.connections import Connections

CLIENT_LEFT = "the client left"  # the message of the CancelledError
KEEP_ALIVE = 620  # seconds; longer than balancers keep an idle connection, so that they close it first
_MAX_HEAD = 64 << 10
_MAX_WITHHELD = 1 << 20
_MAX_PIPELINE = 256
_MAX_UNWANTED_PIECES = 10_000  # of a body that has had its answer
_TOO_MANY_CONNECTIONS = "The server has as many connections as it may (--max-connections); try again shortly."
_NOT_HTTP = "This is not a valid HTTP/1.1 request; gRPC has its own port, and TLS its flags."


class Outlet:
    """The transport as uvicorn gets it. While it is corked, writes gather, which saves a reply one of two packets."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._gathered: list[bytes] | None = None
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def has_hung_up(self) -> bool:
        """For when nothing is being read, as behind a pipelined request."""
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket").fileno(), getattr(select, "POLLRDHUP", 0))
        return bool(poll.poll(0))

    def cork(self) -> None:
        self._gathered = []

    def uncork(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered:
            self.write(b"".join(gathered))

    def write(self, data: bytes) -> None:
        if self._gathered is not None:
            self._gathered.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self.uncork()
        self._transport.close()


class Guard(asyncio.Protocol):
    """It follows the requests with a parser of its own, whose callbacks are the `on_` methods."""

    outlet: Outlet

    def __init__(self, register: set["Guard"], connections: Connections, **for_uvicorn: Any) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.lost = asyncio.Event()
        self._register, self._connections = register, connections
        self._inner: asyncio.Protocol = AutoHTTPProtocol(app_state={"guard": self}, **for_uvicorn)  # type: ignore[call-arg]
        self._parser = self._new_parser()
        self._withheld = bytearray()  # until a head is whole
        self._headers: list[tuple[bytes, bytes]] = []
        self._in_head = self._in_body = False
        self._head_bytes = 0  # since the request began, or its body last grew
        self._unanswered = self._unwanted = 0
        self._progress = time.monotonic()  # when the client last did what it was waited for to do
        self._unsent: int | None = None  # bytes, while the client is behind with reading

    def check(self, now: float, patience: float) -> None:
        """Drop a client that has stopped sending a request, or reading a reply, for `patience` seconds."""
        is_awaited = self._in_head or self._in_body
        if self.task and not self.outlet.is_closing() and not self.outlet.is_reading() and self.outlet.has_hung_up():
            self.outlet.abort()
        elif self._unsent is not None:
            if (unsent := self.outlet.get_write_buffer_size()) < self._unsent:
                self._unsent, self._progress = unsent, now
        elif self.task and not self.outlet.is_closing() and not (is_awaited and self.outlet.is_reading()):
            self._progress = now
        if now - self._progress > (patience if is_awaited or self.task or self._unsent is not None else KEEP_ALIVE):
            self.outlet.abort()

    def admitted(self) -> None:
        """Its request has been admitted, so it is not closed to make room for another connection."""
        self._connections.idle.pop(self, None)

    def evict(self) -> None:
        if self._unanswered:
            self._write_error(b"429 Too Many Requests\r\nretry-after: 1", "overloaded", _TOO_MANY_CONNECTIONS)
        self.outlet.close()

    def answered(self) -> None:
        if not self.outlet.is_closing():
            self._connections.idle[self] = None
        self._unanswered -= 1
        self._progress = time.monotonic()
        if self.task is asyncio.current_task():
            self.task = None

    def connection_made(self, transport: Any) -> None:
        self.outlet = Outlet(transport)
        self._register.add(self)
        self._inner.connection_made(self.outlet)  # type: ignore[arg-type]
        self._connections.opened(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._register.discard(self)
        self._connections.closed(self)
        self._inner.connection_lost(exc)
        self.lost.set()
        if self.task:
            self.task.cancel(CLIENT_LEFT)
        del self._parser, self._inner  # which refer back to this

    def pause_writing(self) -> None:
        self._unsent, self._progress = self.outlet.get_write_buffer_size(), time.monotonic()
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._unsent = None
        self._inner.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._withheld += data
        try:
            self._follow(data)
        except httptools.HttpParserError:
            self._refuse(_NOT_HTTP)
            return
        if self._head_bytes > _MAX_HEAD or len(self._withheld) > _MAX_WITHHELD:
            self._refuse(f"The request's address and headers are over {_MAX_HEAD} bytes; shorten them.")
        elif not self._in_head:
            data, self._withheld = bytes(self._withheld), bytearray()
            self._inner.data_received(data)

    def _follow(self, data: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and a parser then skips the body. Blot the offer out."""
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if self._parser.get_method() == b"CONNECT":
                    raise httptools.HttpParserError from None
                data, headers = data[upgrade.args[0] :], self._headers
                before = self._withheld[: len(self._withheld) - len(data)].lower()
                at, kept = len(before), [header for header in headers if header[0].lower() != b"upgrade"]
                for _ in range(len(headers) - len(kept)):
                    if (at := before.rfind(b"\r\nupgrade:", 0, at)) >= 0:
                        self._withheld[at : at + 10] = b"\r\nignored:"
                self._parser = self._new_parser()
                self._parser.feed_data(b"POST / HTTP/1.1\r\n%s\r\n" % b"".join(b"%s: %s\r\n" % each for each in kept))

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's is
        return parser

    def on_message_begin(self) -> None:
        self._in_head, self._headers, self._head_bytes = True, [], 0
        self._progress = time.monotonic()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        self._in_head, self._in_body, self._unwanted = False, True, 0
        self._unanswered += not self._parser.should_upgrade()
        if self._unanswered > _MAX_PIPELINE:
            raise OverflowError

    def on_body(self, piece: bytes) -> None:
        self._head_bytes, self._progress = 0, time.monotonic()
        self._unwanted += not self._unanswered
        if self._unwanted > _MAX_UNWANTED_PIECES:
            raise OverflowError

    def on_message_complete(self) -> None:
        self._in_body, self._head_bytes = False, 0

    def _refuse(self, message: str) -> None:
        if self._unanswered == self._in_body:  # or it would be taken for the answer to another request
            self._write_error(b"400 Bad Request", "invalid_request", message)
        self.outlet.close()

    def _write_error(self, status: bytes, code: str, message: str) -> None:
        body = b'{"error":"%s","code":"%s"}' % (message.encode(), code.encode())
        head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\nconnection: close\r\n" % status
        self.outlet.write(b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body))


def guarded(app: ASGIApp) -> ASGIApp:
    """An application whose requests are cancelled, with `CLIENT_LEFT`, when their connection is lost."""

    async def run(scope: Scope, receive: Receive, send: Send) -> None:
        guard: Guard = scope["state"]["guard"]
        guard.task = asyncio.current_task()
        try:
            if not guard.lost.is_set():
                await app(scope, receive, send)
        except asyncio.CancelledError:  # nothing awaits this task
            pass
        finally:
            guard.answered()

    return run
