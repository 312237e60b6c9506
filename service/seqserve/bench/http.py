"""Calls over HTTP/1.1.

The generator often shares its cores with the server, and a general client costs more for each request than a small
model does. So requests are encoded once, and written straight to kept-alive sockets.
"""

import asyncio
import ssl
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httptools
import msgspec

from seqserve.bench.load import Call, Failure


class _Usage(msgspec.Struct):
    output_tokens: int = 0


class _Reply(msgspec.Struct):
    usage: _Usage = msgspec.field(default_factory=_Usage)
    code: str = ""
    error: str = ""


_read_reply = msgspec.json.Decoder(_Reply).decode


class HttpClient:
    """Opens as many connections as there are requests in flight, and keeps them until `aclose`."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._url = url
        parts = urlsplit(url)
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._address = (parts.hostname or "", parts.port or (443 if self._tls else 80))
        self._prefix = parts.path.rstrip("/")
        self._headers = f"Host: {parts.netloc}\r\nContent-Type: application/json\r\n"
        if api_key:
            self._headers += f"Authorization: Bearer {api_key}\r\n"
        self._idle: list[_Connection] = []

    def prepare(self, route: str, request: dict[str, Any]) -> Call:
        body = msgspec.json.encode(request)
        head = f"POST {self._prefix}/v1/{route} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        return partial(self._send, head.encode() + body)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def _send(self, request: bytes) -> int:
        connection = await self._connect()
        try:
            status, body = await connection.exchange(request)
        except BaseException:
            connection.transport.abort()  # a late answer must not be read as the next request's
            raise
        self._idle.append(connection)
        try:
            reply = _read_reply(body)
        except msgspec.DecodeError:
            raise Failure(f"http_{status}", f"{self._url} answered {status}, but not as seqserve does.") from None
        if status != 200:
            raise Failure(reply.code or f"http_{status}", reply.error or f"{self._url} answered {status}.")
        return reply.usage.output_tokens

    async def _connect(self) -> "_Connection":
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        try:
            loop = asyncio.get_running_loop()
            return (await loop.create_connection(_Connection, *self._address, ssl=self._tls))[1]
        except OSError as error:
            raise Failure("unreachable", f"Cannot reach {self._url} ({error}). Is the server running?") from None


class _Connection(asyncio.Protocol):
    """One request at a time. The `on_` methods are httptools' callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None
        self._chunks: list[bytes] = []

    def exchange(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._answer = asyncio.get_running_loop().create_future()
        self._chunks = []
        self.transport.write(request)
        return self._answer

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._fail(Failure("not_http", "The answer is not HTTP/1.1. For a gRPC port, use grpc://HOST:PORT."))

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(Failure("disconnected", "The server hung up. Check the URL; a gRPC port needs grpc://HOST:PORT."))

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result((self._parser.get_status_code(), b"".join(self._chunks)))
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _fail(self, failure: Failure) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(failure)
