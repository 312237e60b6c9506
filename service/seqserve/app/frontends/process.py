"""A front end's process. Its argument is its socket to the supervisor, and its standard input holds the settings."""

import asyncio
import os
import pickle
import signal
import socket
import sys

from seqserve.admission.tenants import Tenants
from seqserve.app import front
from seqserve.app.frontends.remote import RemoteBackend
from seqserve.contracts.settings import Settings
from seqserve.telemetry import logs


async def _serve(settings: Settings, end: socket.socket) -> None:
    stop, hurry = asyncio.Event(), asyncio.Event()

    async def listen() -> None:
        await own.listen()
        logs.start()

    def drain(is_hurried: bool) -> None:
        own.inference.draining = True
        stop.set()
        if is_hurried:
            hurry.set()

    async def end_with_supervisor() -> None:
        await backend.closed.wait()
        logs.flush()
        os._exit(1)

    def set_live(is_live: bool) -> None:
        own.inference.is_live = is_live

    tenants = Tenants(settings, listed=[])
    backend = RemoteBackend(tenants, listen, drain)
    own = front.Front(settings, backend, tenants, quotas=backend)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)  # alone, it leaves the server ready
    await backend.connect(end)
    backend.spawn(backend.watch(set_live))
    watching = asyncio.create_task(end_with_supervisor())
    await stop.wait()
    await own.drain(hurry, is_server_stopping=False)
    watching.cancel()


if __name__ == "__main__":
    _settings: Settings = pickle.load(sys.stdin.buffer)
    logs.collect(_settings.log_level)
    front.run(_serve(_settings, socket.socket(fileno=int(sys.argv[1]))))
