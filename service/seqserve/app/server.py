"""The server process: its listeners, signals, and the order in which it drains."""

import asyncio
import gc
import importlib
import resource
import signal
import sys
from contextlib import suppress

import prometheus_client
import uvloop

from seqserve.app import wiring
from seqserve.contracts.settings import Settings
from seqserve.telemetry import logs, traces

_LAST_WORDS = 1.0  # seconds in which requests that missed the drain's deadline get their error


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises SeqserveError where it cannot start."""
    sys.setswitchinterval(0.001)  # a thread that splits a document must not keep the loop waiting
    gc.set_threshold(20_000)  # requests leave few cycles, and every collection stops them all
    with suppress(ValueError, OSError):  # each connection is a file
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    with traces.configure():
        uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop, hurry = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)  # supervisors may send it twice, so only Ctrl-C hurries
    loop.add_signal_handler(signal.SIGINT, lambda: (hurry if stop.is_set() else stop).set())
    async with wiring.running(settings, wait=False) as service:
        await asyncio.to_thread(importlib.import_module, "seqserve.api.listeners")  # while the workers load
        from seqserve.api.listeners import Listeners

        inference = service.inference
        listeners = Listeners(inference, settings)
        await listeners.start()
        logs.start()
        logs.log("info", "listening", http=listeners.http_url, grpc=listeners.grpc_address)
        starting = asyncio.create_task(_announce(service))

        await stop.wait()
        starting.cancel()
        inference.draining = True
        logs.log("info", "draining")
        impatience = asyncio.create_task(hurry.wait())
        await asyncio.wait([impatience], timeout=settings.pause_before_drain)
        stopping = asyncio.create_task(listeners.stop(settings.drain_timeout + _LAST_WORDS))
        await asyncio.wait([stopping, impatience], timeout=settings.drain_timeout, return_when=asyncio.FIRST_COMPLETED)
        inference.abort()
        await stopping
    logs.log("info", "stopped")


async def _announce(service: wiring.Service) -> None:
    await service.supervisor.wait_until_started()
    inference = service.inference
    states = {model.name: model.state for model in inference.models().models}
    logs.log("info" if inference.ready else "warning", "started", ready=inference.ready, models=states)
