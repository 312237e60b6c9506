"""What uvicorn leaves out of a connection: bounds on heads and on stalled clients, and cancelling for one who left."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seqserve.contracts.settings import Settings

CLIENT_LEFT = "the client left"  # the message of the CancelledError
KEEP_ALIVE = 620  # seconds; longer than balancers keep an idle connection, so that they close it first
_MAX_HEAD = 64 << 10


def connection_class(settings: Settings) -> type["Connection"]:
    return type("Connection", (Connection,), {"patience": settings.slow_reader_timeout})


class Connection(HttpToolsProtocol):
    patience: float  # seconds for which a client may stop sending a request, or reading a reply

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._app, self.app = self.app, self._run
        self._task: asyncio.Task[Any] | None = None
        self._in_request = False
        self._head_bytes = 0  # since the request began, or its body last grew
        self._write_timer: asyncio.TimerHandle | None = None

    async def _run(self, *arguments: Any) -> None:
        self._task = asyncio.current_task()
        await self._app(*arguments)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(KEEP_ALIVE, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.resume_writing()
        if self._task:
            self._task.cancel(CLIENT_LEFT)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP/1.1 request; gRPC has its own port, and TLS its flags.")
            return
        if self._in_request and self._head_bytes > _MAX_HEAD:
            self.send_400_response(f"The request's address and headers are over {_MAX_HEAD} bytes; shorten them.")
        elif self._in_request or self.cycle is None or self.cycle.response_complete:
            wait = self.patience if self._in_request and not self.pipeline else KEEP_ALIVE
            self.timeout_keep_alive_task = self.loop.call_later(wait, self.transport.abort)

    def _parse(self, data: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body. Drop the offer."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if (method := self.parser.get_method()) == b"CONNECT":
                    raise httptools.HttpParserError from None
                headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
                data = b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, headers, data[upgrade.args[0] :])
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self._in_request = True
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        body = b'{"error":"%s","code":"invalid_request"}' % msg.encode()
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: %d"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _watch_reader(self, unsent_before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent_before is None or unsent < unsent_before:
            self._write_timer = self.loop.call_later(self.patience, self._watch_reader, unsent)
        else:
            self.transport.abort()
