"""The HTTP listener: its connections, the watch on those that stall, and draining."""

import asyncio
import socket
import ssl
import time

from seqserve.api.http.connection import Connection, Handler
from seqserve.api.ports import BACKLOG


class HttpServer:
    def __init__(self, handler: Handler, patience: float) -> None:
        self._handler = handler
        self._patience = patience
        self._connections: set[Connection] = set()

    async def start(self, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._handler, self._patience, self._connections),
            sock=listening,
            ssl=tls,
            backlog=BACKLOG,
        )
        self._watching = asyncio.create_task(self._watch())

    async def stop(self, timeout: float) -> None:
        """Accept nothing more. Requests that are still running after `timeout` seconds are cancelled."""
        self._server.close()
        deadline = time.monotonic() + timeout
        while self._connections and time.monotonic() < deadline:
            for connection in list(self._connections):
                connection.close_when_answered()
            await asyncio.sleep(0.05)
        if late := [connection.task for connection in self._connections if connection.task]:
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=1)  # for their last words
        for connection in list(self._connections):
            connection.transport.abort()
        self._watching.cancel()

    async def _watch(self) -> None:
        """One clock for all connections costs less than a timer for each request."""
        while True:
            await asyncio.sleep(min(self._patience / 4, 1))
            now = time.monotonic()
            for connection in list(self._connections):
                connection.check(now)
