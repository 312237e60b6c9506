"""One HTTP/1.1 connection, on httptools' parser.

General servers put no bound on a head or on a stalled client, and let the work for one who left go on.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httptools

Headers = tuple[tuple[bytes, bytes], ...]
Handler = Callable[["Request"], Coroutine[Any, Any, None]]

CLIENT_LEFT = "the client left"  # the message of the CancelledError
_KEEP_ALIVE = 620  # seconds; longer than balancers keep an idle connection, so that they close it first
_MAX_HEAD = 64 << 10
_MAX_PIPELINE = 256
_PIECE = 64 << 10  # bytes of a body that may wait, to be read or to be sent
_NOT_HTTP = "This is not a valid HTTP/1.1 request; gRPC has its own port, and TLS its flags."
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}


class Request:
    """A request, and the way to answer it. Its task is cancelled with `CLIENT_LEFT` when the connection is lost."""

    status = 0  # once the reply has begun
    reply_headers: Headers = ()  # for whatever reply it gets
    is_streaming = False
    is_whole = False  # whether all of the body has come

    def __init__(self, connection: "Connection", verb: str, url: bytes, headers: dict[str, str], is_old: bool) -> None:
        parts = httptools.parse_url(url)
        self.verb = verb
        self.path = unquote((parts.path or b"/").decode("ascii"))
        self.query: bytes = parts.query or b""
        self.headers = headers  # by lower-case name
        self.unread = bytearray()
        self.is_last = is_old
        self._connection = connection
        self._has_chunks = not is_old  # HTTP/1.0 has none, and ends a stream by closing
        self._expects = not is_old and headers.get("expect", "").lower() == "100-continue"

    async def read(self) -> bytearray:
        """The next piece of the body. It is the last one if `is_whole`."""
        while not self.unread and not self.is_whole:
            if self._expects:
                self._expects = False
                await self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            else:
                await self._connection.wait_for_data()
        piece, self.unread = self.unread, bytearray()
        return piece

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        length = () if status == HTTPStatus.NO_CONTENT else ((b"content-length", b"%d" % len(body)),)
        head = self._head(status, headers + length)
        body = b"" if self.verb == "HEAD" else body
        await self._connection.write(head + body[:_PIECE])
        for start in range(_PIECE, len(body), _PIECE):
            await self._connection.write(body[start : start + _PIECE])

    async def start_stream(self, headers: Headers) -> None:
        chunked = ((b"transfer-encoding", b"chunked"),) if self._has_chunks else ()
        self.is_streaming = True
        await self._connection.write(self._head(200, headers + chunked))

    async def stream(self, data: bytes) -> None:
        """No data ends the stream."""
        self.is_streaming = bool(data)
        if self.verb != "HEAD":
            await self._connection.write(b"%x\r\n%s\r\n" % (len(data), data) if self._has_chunks else data)

    def _head(self, status: int, headers: Headers) -> bytes:
        self.is_last |= not self.is_whole
        head = _head(status, headers + self.reply_headers, self.is_last)
        self.status = status
        return head


class Connection(asyncio.Protocol):
    """Answers requests one after the other. The `on_` methods are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self, handler: Handler, patience: float, register: set["Connection"]) -> None:
        """`patience` is the seconds for which a client may stop sending a request, or reading a reply."""
        self.task: asyncio.Task[None] | None = None
        self._handler = handler
        self._patience = patience
        self._register = register
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._requests: deque[Request] = deque()  # the first is being answered
        self._arriving: Request | None = None  # the one whose body is being parsed
        self._in_head = False
        self._url = b""
        self._headers: dict[str, str] = {}
        self._head_bytes = 0  # since the request began, or its body last grew
        self._is_deaf = False  # no more requests are taken, and what still comes is dropped
        self._is_paused = False
        self._progress = time.monotonic()  # when the client last did what it was waited for to do
        self._unsent: int | None = None  # bytes, while the client is behind with reading
        self._change: asyncio.Future[None] | None = None

    def check(self, now: float) -> None:
        """Drop a client that has stalled. To be called every so often."""
        is_awaited = self._in_head or self._arriving is not None
        if self._unsent is not None:
            if (unsent := self.transport.get_write_buffer_size()) < self._unsent:
                self._unsent, self._progress = unsent, now
        elif self._requests and (self._is_paused or not is_awaited):
            self._progress = now
        if now - self._progress > (self._patience if is_awaited or self._requests or self._is_deaf else _KEEP_ALIVE):
            self.transport.abort()

    def close_when_answered(self) -> None:
        if self._requests:
            self._requests[0].is_last = True
        else:
            self.transport.close()

    async def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise asyncio.CancelledError(CLIENT_LEFT)
        self.transport.write(data)
        while self._unsent is not None:
            await self._wait()

    async def wait_for_data(self) -> None:
        self._pause(False)
        await self._wait()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._register.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._register.discard(self)
        if self.task:
            self.task.cancel(CLIENT_LEFT)
        self._requests.clear()
        del self._parser  # which refers back to this

    def pause_writing(self) -> None:
        self._unsent, self._progress = self.transport.get_write_buffer_size(), time.monotonic()

    def resume_writing(self) -> None:
        self._unsent = None
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            return
        self._head_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse(_NOT_HTTP)
        if self._head_bytes > _MAX_HEAD:
            self._refuse(f"The request's address and headers are over {_MAX_HEAD} bytes; shorten them.")
        if self._arriving:
            self._progress = time.monotonic()
        if len(self._requests) > 1 or (self._arriving and len(self._arriving.unread) > _PIECE):
            self._pause(True)
        self._wake()
        self._answer_next()

    def _parse(self, data: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body. Drop the offer."""
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if (verb := self._parser.get_method()) == b"CONNECT":
                    raise httptools.HttpParserError from None
                headers = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items() if name != "upgrade")
                head = b"%s %s HTTP/1.1\r\n%s\r\n" % (verb, self._url, headers.encode("latin-1"))
                data = head + data[upgrade.args[0] :]
                self._parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self._in_head, self._url, self._headers, self._head_bytes = True, b"", {}, 0
        self._progress = time.monotonic()

    def on_url(self, piece: bytes) -> None:
        self._url += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # and not a trailer
            self._headers[name.lower().decode("latin-1")] = value.rstrip(b" \t").decode("latin-1")

    def on_headers_complete(self) -> None:
        parser, self._in_head = self._parser, False
        if len(self._requests) == _MAX_PIPELINE:
            raise OverflowError
        if not parser.should_upgrade():
            verb, is_old = parser.get_method().decode(), parser.get_http_version() != "1.1"
            self._arriving = Request(self, verb, self._url, self._headers, is_old)
            self._arriving.is_last |= not parser.should_keep_alive()
            self._requests.append(self._arriving)

    def on_body(self, piece: bytes) -> None:
        assert self._arriving
        self._arriving.unread += piece
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self._arriving:
            self._arriving.is_whole = True
        self._arriving, self._head_bytes = None, 0

    def _refuse(self, message: str) -> None:
        """Whole requests before the fault are answered, and the connection then closes."""
        if self._requests and self._requests[0].is_whole:
            if self._arriving:
                self._requests.pop()
            self._requests[-1].is_last = self._is_deaf = True
            self._arriving, self._in_head = None, False
        elif not self.transport.is_closing():
            if not (self._requests and self._requests[0].status):
                body = b'{"error":"%s","code":"invalid_request"}' % message.encode()
                content = (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))
                self.transport.write(_head(400, content, True) + body)
            self.transport.close()

    def _answer_next(self) -> None:
        if self._requests and not self.task and not self.transport.is_closing():
            # A fresh context, or the variables of the request that resumed the reading would reach this one.
            self.task = self._loop.create_task(self._answer(self._requests[0]), context=contextvars.Context())

    async def _answer(self, request: Request) -> None:
        try:
            await self._handler(request)
        except BaseException:
            self.transport.abort()
            raise
        if self.transport.is_closing():
            return
        self.task, self._progress = None, time.monotonic()
        self._requests.popleft()
        if request.is_last:
            self._is_deaf = True
            self._requests.clear()
            if request.is_whole:
                self.transport.close()
            elif self.transport.can_write_eof():  # most clients send all of a body before they read its refusal
                self.transport.write_eof()
        self._pause(len(self._requests) > 1)
        self._answer_next()

    def _pause(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self.transport.is_closing():
            self._is_paused = is_paused
            (self.transport.pause_reading if is_paused else self.transport.resume_reading)()

    def _wait(self) -> asyncio.Future[None]:
        self._change = self._loop.create_future()
        return self._change

    def _wake(self) -> None:
        if self._change and not self._change.done():
            self._change.set_result(None)


def _head(status: int, headers: Iterable[tuple[bytes, bytes]], is_last: bool) -> bytes:
    lines = [b"%s: %s" % header for header in headers]
    if len((joined := b"".join(lines)).translate(None, b"\r\n\0")) != len(joined):
        raise ValueError("a line break in a header")
    lines += [_date(int(time.time())), b"connection: close\r\n\r\n" if is_last else b"\r\n"]
    return _STATUS_LINES[status] + b"\r\n".join(lines)


@lru_cache(1)
def _date(second: int) -> bytes:
    return b"date: " + formatdate(second, usegmt=True).encode()
