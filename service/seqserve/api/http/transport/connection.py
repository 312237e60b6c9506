"""One ASGI request, as an endpoint reads and answers it."""

import asyncio

from starlette.types import Receive, Scope, Send

from seqserve.api.http.transport.guard import CLIENT_LEFT as CLIENT_LEFT
from seqserve.api.http.transport.guard import Guard

Headers = tuple[tuple[bytes, bytes], ...]

_NO_CONTENT = 204
_PIECE = 256 << 10  # bytes of a reply that are sent at once, so that a slow reader's request stays counted


class Request:
    status = 0  # once the reply has begun
    reply_headers: Headers = ()  # for whatever reply it gets
    is_whole = False  # whether all of the body has been read
    is_streaming = False
    is_last = False  # the connection ends with it, which is how a client learns that a reply is cut short

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.verb: str = scope["method"]
        self.query: bytes = scope["query_string"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.address: str = (scope["client"] or [""])[0]
        self.guard: Guard = scope["state"]["guard"]
        self._receive, self._send = receive, send

    async def read(self) -> bytes:
        """The next piece of the body."""
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise asyncio.CancelledError(CLIENT_LEFT)
        self.is_whole = not message.get("more_body")
        if self.is_whole and not self.guard.outlet.is_reading():
            # uvicorn stops reading after a large piece until it is asked for more, and would not see the client leave.
            self._listening = asyncio.ensure_future(self._receive())
        piece: bytes = message.get("body", b"")
        return piece

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        length = () if status == _NO_CONTENT else ((b"content-length", b"%d" % len(body)),)
        self.guard.outlet.cork()
        try:
            await self._start(status, headers + length)
            await self._write(body[:_PIECE], len(body) > _PIECE)
        finally:
            self.guard.outlet.uncork()
        for start in range(_PIECE, len(body), _PIECE):
            await self._write(body[start : start + _PIECE], start + _PIECE < len(body))

    async def start_stream(self, headers: Headers) -> None:
        self.is_streaming = True
        await self._start(200, headers)

    async def stream(self, data: bytes) -> None:
        """No data ends the stream."""
        self.is_streaming = bool(data)
        await self._write(data, self.is_streaming)

    async def close(self) -> None:
        self.guard.outlet.close()
        await self.guard.lost.wait()  # or uvicorn logs a reply that is not whole

    async def _start(self, status: int, headers: Headers) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *self.reply_headers]})
        self.status = status

    async def _write(self, data: bytes, is_more: bool) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": is_more})
