"""The supervisor's front ends: how many, and keeping them running on one pair of ports."""

import asyncio
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

from pydantic import ByteSize

from seqserve.admission.quotas import Buckets
from seqserve.admission.tenants import Tenants
from seqserve.api import ports
from seqserve.app.frontends import messages as m
from seqserve.app.frontends.link import Gone
from seqserve.app.frontends.relay import Relay
from seqserve.contracts.backend import Backend, VersionSnapshot
from seqserve.contracts.settings import Settings
from seqserve.errors import SeqserveError, Unavailable
from seqserve.telemetry import logs, metrics

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0  # seconds before a restart, doubling while front ends die young
_SCRAPE_PATIENCE = 2.0  # seconds after which a scrape takes a front end's last figures
_CHECK_INTERVAL = 5.0
_EXIT_PATIENCE = 5.0  # seconds beyond its drain after which a front end is killed


class Pool:
    """To the backend it is one `Frontend`, and to the server a `Front`."""

    def __init__(self, settings: Settings, backend: Backend, tenants: Tenants, process_ids: set[int]) -> None:
        """It adds its processes to `process_ids`. Raises Unavailable."""
        count = settings.frontends or 1
        self._backend, self._process_ids = backend, process_ids
        self._processes: dict[Relay, subprocess.Popen[bytes]] = {}
        self._tenants, self._quotas = tenants, Buckets(tenants)
        tenants.on_change = self._send_tenants
        self._is_draining = False
        with ExitStack() as reserving:
            http = reserving.enter_context(ports.reserve(settings.host, settings.http_port, "--http-port"))
            grpc = reserving.enter_context(ports.reserve(settings.host, settings.grpc_port, "--grpc-port"))
            self._reserved = reserving.pop_all()
        self._addresses = ports.addresses(http, grpc.getsockname()[1], settings)
        own = {"http_port": http.getsockname()[1], "grpc_port": grpc.getsockname()[1]}
        self._settings = settings.model_copy(
            update=own | {"max_held_bytes": ByteSize(settings.max_held_bytes // count)}
        )
        self._first_starts = [asyncio.get_running_loop().create_future() for _ in range(count)]
        self._tasks = [asyncio.create_task(self._keep(*self._spawn(), started)) for started in self._first_starts]
        backend.attach(self)

    async def listen(self) -> ports.Addresses:
        """Raises Unavailable."""
        for outcome in await asyncio.gather(*self._first_starts):
            if outcome:
                raise outcome
        return self._addresses

    async def drain(self, hurry: asyncio.Event) -> None:
        async def tell() -> None:
            for is_hurried in (False, True):
                for relay in self._processes:
                    relay.send(m.Drain(is_hurried))
                await hurry.wait()

        self._is_draining, settings = True, self._settings
        telling = asyncio.create_task(tell())
        await asyncio.wait(self._tasks, timeout=settings.pause_before_drain + settings.drain_timeout + _EXIT_PATIENCE)
        telling.cancel()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for process in self._processes.values():
            process.kill()
            process.wait()
        self._reserved.close()

    async def prepare(self, version: VersionSnapshot) -> None:
        await asyncio.gather(*(relay.prepare(version) for relay in self._processes))

    def forget(self, load_id: int) -> None:
        for relay in self._processes:
            relay.forget(load_id)

    def changed(self) -> None:
        for relay in self._processes:
            relay.changed()

    def _send_tenants(self) -> None:
        for relay in self._processes:
            relay.send(m.TenantsChanged(list(self._tenants.listed)))

    def _spawn(self) -> tuple[Relay, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as settings:  # not in its arguments, which would show the keys
            pickle.dump(self._settings, settings)
            settings.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "seqserve.app.frontends.process", str(theirs.fileno())],
                stdin=settings,
                pass_fds=[theirs.fileno()],
                process_group=0,  # out of reach of the terminal's Ctrl-C
            )
        self._processes[relay := Relay(self._backend, self._quotas, self._scrape)] = process
        relay.send(m.TenantsChanged(list(self._tenants.listed)))
        self._process_ids.add(process.pid)
        return relay, ours

    async def _keep(self, relay: Relay, end: socket.socket, first_start: asyncio.Future[SeqserveError | None]) -> None:
        """Hold one place filled. `first_start` gets the error, if any, of the first process."""
        pause = _FIRST_PAUSE
        while True:
            began, fault = time.monotonic(), await self._run(relay, end, first_start)
            process_id, status = await self._bury(relay)
            cause = fault or (f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}")
            if not first_start.done():
                first_start.set_result(Unavailable(fault or f"A front end {cause} as it started."))
                return
            if self._is_draining:
                return
            pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            metrics.FRONTEND_RESTARTS.inc()
            logs.log("error", "front end died", pid=process_id, cause=cause, restart_in=pause)
            if not (successor := await self._replace(pause)):
                return
            relay, end = successor

    async def _replace(self, pause: float) -> tuple[Relay, socket.socket] | None:
        while True:
            due = time.monotonic() + pause
            while time.monotonic() < due and not self._is_draining:
                await asyncio.sleep(_FIRST_PAUSE)
            try:
                return None if self._is_draining else self._spawn()
            except OSError as error:
                logs.log("error", "front end failed to start", reason=error.strerror)
                pause = _LONGEST_PAUSE

    async def _run(self, relay: Relay, end: socket.socket, first_start: asyncio.Future[SeqserveError | None]) -> str:
        """Return once the process has ended, or with the reason why it must."""
        settings = self._settings
        await relay.connect(end)
        try:
            await asyncio.wait_for(relay.ask(m.Listen()), settings.load_timeout)
            if not first_start.done():
                first_start.set_result(None)
            logs.log("info", "front end ready", pid=self._processes[relay].pid)
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(relay.closed.wait(), min(_CHECK_INTERVAL, settings.hang_timeout))
                await asyncio.wait_for(self._measure(relay), settings.hang_timeout)
        except Gone:
            return ""
        except TimeoutError:
            return "A front end stopped answering."
        except SeqserveError as error:
            return str(error)

    async def _bury(self, relay: Relay) -> tuple[int, int]:
        """The process's id and exit status."""
        process = self._processes[relay]
        patience = time.monotonic() + _EXIT_PATIENCE * relay.closed.is_set()  # for its last log lines and spans
        while (status := process.poll()) is None:
            if time.monotonic() >= patience:
                process.kill()
            await asyncio.sleep(0.01)
        await relay.closed.wait()
        del self._processes[relay]
        self._process_ids.discard(process.pid)
        metrics.SUMS.retire(relay)
        return process.pid, status

    async def _measure(self, relay: Relay) -> None:
        metrics.SUMS.include(relay, await relay.ask(m.Measure()))

    async def _scrape(self) -> bytes:
        measuring = asyncio.gather(*map(self._measure, self._processes), return_exceptions=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(measuring, _SCRAPE_PATIENCE)
        return await self._backend.metrics()
