"""The HTTP listener: uvicorn, with a guard on each connection."""

import asyncio
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn
from starlette.types import ASGIApp

from seqserve.api.http.transport.accepting import Acceptor
from seqserve.api.http.transport.connections import Connections
from seqserve.api.http.transport.guard import KEEP_ALIVE, Guard, guarded


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are for whoever runs us, who drains both listeners together."""
        yield


class HttpServer:
    def __init__(self, app: ASGIApp, patience: float, max_connections: int) -> None:
        """`patience` is the seconds for which a client may stop sending a request, or reading a reply."""
        self._patience = patience
        self._guards: set[Guard] = set()
        self._connections = Connections(max_connections)
        self._config = uvicorn.Config(
            guarded(app),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
        )

    async def start(self, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._config.load()
        self._server = _Server(self._config)
        self._serving = asyncio.create_task(self._server.serve([]))
        guard = partial(
            Guard, self._guards, self._connections, config=self._config, server_state=self._server.server_state
        )
        self._acceptor = Acceptor(listening, guard, tls)
        self._watching = asyncio.create_task(self._watch())

    async def stop(self, timeout: float) -> None:
        """Accept nothing more. Requests that are still running after `timeout` seconds are cancelled."""
        self._acceptor.close()
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=timeout)
        if late := [guard.task for guard in self._guards if guard.task]:
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=1)  # for their last words
        for guard in list(self._guards):
            guard.outlet.abort()
        self._serving.cancel()
        self._watching.cancel()

    async def _watch(self) -> None:
        """One clock for all connections costs less than a timer for each request."""
        while True:
            await asyncio.sleep(min(self._patience / 4, 1))
            now = time.monotonic()
            for guard in list(self._guards):
                guard.check(now, self._patience)
