"""uvloop accepts one connection in each turn, so on a busy loop a new one would wait seconds behind a flood of them."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

_A_TURN = 256  # connections
_PAUSE = 0.1  # seconds, once the process has no files or memory left


class Acceptor:
    def __init__(
        self, listening: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._listening, self._protocol, self._tls = listening, protocol, tls
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        listening.setblocking(False)
        self._resume()

    def close(self) -> None:
        """Connections that are open stay so."""
        self._loop.remove_reader(self._listening)
        self._listening.close()

    def _resume(self) -> None:
        if self._listening.fileno() >= 0:
            self._loop.add_reader(self._listening, self._accept)

    def _accept(self) -> None:
        try:
            for _ in range(_A_TURN):
                self._opening.add(task := self._loop.create_task(self._open(self._listening.accept()[0])))
                task.add_done_callback(self._opening.discard)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:
            self._loop.remove_reader(self._listening)
            self._loop.call_later(_PAUSE, self._resume)

    async def _open(self, connection: socket.socket) -> None:
        with suppress(OSError):  # the client has left, or failed its handshake
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls)
