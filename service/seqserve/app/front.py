"""The side of a server that faces its callers: the facade and its listeners, and the order in which they drain."""

import asyncio
import gc
import importlib
import resource
import sys
from collections.abc import Coroutine
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import prometheus_client
import uvloop

from seqserve.admission.quotas import Quotas
from seqserve.admission.tenants import Tenants
from seqserve.api.ports import Addresses
from seqserve.contracts.backend import Backend
from seqserve.contracts.settings import Settings
from seqserve.facade import Inference
from seqserve.telemetry import system, traces

if TYPE_CHECKING:
    from seqserve.api.listeners import Listeners

_TRIM_INTERVAL_S = 2
_FINAL_ERRORS_S = 1.0  # in which requests that missed the drain's deadline get their error


def run(main: Coroutine[Any, Any, None]) -> None:
    """Run a process that is the server's own."""
    sys.setswitchinterval(0.001)  # a thread that splits a document must not keep the loop waiting
    system.bound_heap_slack()
    gc.set_threshold(20_000)  # requests leave few cycles, and every collection stops them all
    gc.freeze()  # or each one walks all that has been imported
    with suppress(ValueError, OSError):  # each connection is a file
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    with closing(main), traces.configure():
        uvloop.run(main)


async def _trim_heap() -> None:
    """Return freed heap pages to the system, or the server would stay as large as its busiest moment."""
    while True:
        await asyncio.sleep(_TRIM_INTERVAL_S)
        await asyncio.to_thread(system.trim_heap)


class Front:
    def __init__(self, settings: Settings, backend: Backend, tenants: Tenants, quotas: Quotas | None = None) -> None:
        self.inference = Inference(settings, backend, tenants, quotas)
        self._settings = settings
        self._listeners: Listeners | None = None

    async def listen(self) -> Addresses:
        """Raises Unavailable."""
        await asyncio.to_thread(importlib.import_module, "seqserve.api.listeners")  # while the workers load
        from seqserve.api.listeners import Listeners

        addresses = await (listeners := Listeners(self.inference)).start()
        self._listeners = listeners
        self._upkeep = [asyncio.create_task(each) for each in (self.inference.jobs.runner.serve(), _trim_heap())]
        return addresses

    async def drain(self, hurry: asyncio.Event, is_server_stopping: bool = True) -> None:
        """Wait for balancers to notice, and then for running requests, unless `hurry` is set."""
        self.inference.draining |= is_server_stopping
        if not self._listeners:
            return
        settings = self._settings
        impatience = asyncio.create_task(hurry.wait())
        await asyncio.wait([impatience], timeout=settings.pause_before_drain)
        stopping = asyncio.create_task(self._listeners.stop(settings.drain_timeout + _FINAL_ERRORS_S))
        await asyncio.wait([stopping, impatience], timeout=settings.drain_timeout, return_when=asyncio.FIRST_COMPLETED)
        for task in self._upkeep:  # another process takes over the unfinished jobs
            task.cancel()
        self.inference.abort()
        await stopping

    def close(self) -> None:
        self.inference.abort()
