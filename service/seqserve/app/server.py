"""The server's first process: the supervisor, its front ends, and the signals that stop them."""

import asyncio
import signal

from seqserve.admission.tenants import Tenants
from seqserve.app import front, wiring
from seqserve.app.frontends import sizing
from seqserve.app.frontends.pool import Pool
from seqserve.contracts import lookup
from seqserve.contracts.settings import Settings
from seqserve.inference import descriptions
from seqserve.supervisor.backend import Supervisor
from seqserve.telemetry import logs


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises SeqserveError where it cannot start."""
    front.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop, hurry = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)  # supervisors may send it twice, so only Ctrl-C hurries
    loop.add_signal_handler(signal.SIGINT, lambda: (hurry if stop.is_set() else stop).set())
    tenants = Tenants(settings)
    async with wiring.supervising(settings) as (backend, supervisor):
        memory = supervisor.sessions.memory
        settings.frontends = count = settings.frontends or sizing.default(backend.snapshot(), memory.budget)
        fronts = (
            Pool(settings, backend, tenants, memory.process_ids)
            if count > 1
            else front.Front(settings, backend, tenants)
        )
        watching = asyncio.create_task(tenants.watch())
        try:
            addresses = await fronts.listen()
            logs.start()
            logs.log("info", "listening", http=addresses.http, grpc=addresses.grpc, frontends=count)
            starting = asyncio.create_task(_announce(supervisor))

            await stop.wait()
            starting.cancel()
            logs.log("info", "draining")
            await fronts.drain(hurry)
        finally:
            watching.cancel()
            fronts.close()
    logs.log("info", "stopped")


async def _announce(supervisor: Supervisor) -> None:
    await supervisor.wait_until_started()
    snapshot = supervisor.snapshot()
    states = {
        name: descriptions.describe(*lookup.locate(snapshot, name, None), None).state
        for name in sorted(snapshot.models)
    }
    logs.log("info" if snapshot.ready else "warning", "started", ready=snapshot.ready, models=states)
