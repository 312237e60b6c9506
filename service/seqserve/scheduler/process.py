"""The server's handle on one worker process."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from seqserve.contracts.frames import Frames, frame
from seqserve.contracts.messages import Load, Loaded, LoadFailed, Report
from seqserve.contracts.tensors import ANY
from seqserve.errors import ModelError
from seqserve.scheduler.launch import launch
from seqserve.scheduler.output import WorkerOutput
from seqserve.scheduler.queue import QueuedJob
from seqserve.telemetry import system


class Crashed(ModelError):
    """A worker died while it loaded its model."""


class Killed(ModelError):
    """A worker could not start, or was killed while it loaded: its model need not be at fault."""


class Worker(asyncio.Protocol):
    """Creating one starts a fresh interpreter. It runs until `stop`, or until the server's process ends."""

    def __init__(self, runtime: str, threads: int, *imports: str):
        """`imports` are further modules of `runtimes` to have ready."""
        self.jobs: dict[int, QueuedJob] = {}  # by job id
        self.rows = 0  # of those jobs
        self.unstarted: dict[int, int] = {}  # the source lengths of those that it has yet to encode
        self.backlog = 0  # their sum
        self.last = Report(0)
        self.busy_since: float | None = None  # when the step began that it has yet to report
        self.abandoned = False  # every job that it had in that step has been cancelled
        self.shared = False  # it has had more than one job since its last report
        self.reserved = False  # for a job that must run alone
        self.leaving = False
        self.hung = False
        self.has_spare_threads = False
        self.load_seconds: float | None = None  # until it is warm
        self.warm_bytes = 0  # its own memory when it had loaded
        self.closed = asyncio.Event()
        self._frames: Frames[Report] = Frames(Report)
        self._first_frames: Frames[Loaded | LoadFailed] = Frames(Loaded | LoadFailed)
        self._outcome: asyncio.Future[Loaded | LoadFailed | None] = asyncio.get_running_loop().create_future()
        self._transport: asyncio.Transport | None = None

        try:
            self._process, self._socket, output = launch(runtime, threads, *imports)
        except OSError as error:
            raise Killed(f"A worker process cannot be started: {error.strerror}.") from error
        self._output = WorkerOutput(output)
        self.pid = self._process.pid
        self._set_oom_score(1000)

    def assign(self, on_report: Callable[["Worker", Report], None], labels: dict[str, str]) -> None:
        """Say whose it is, before it loads."""
        self._on_report, self._output.labels = on_report, labels

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def load(self, request: Load, timeout: float) -> Loaded:
        """Raises ModelError, after which the worker can only be stopped."""
        self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=self._socket)
        began = time.monotonic()
        self.send(request)
        await asyncio.wait([self._outcome], timeout=timeout)
        if not self._outcome.done():
            raise ModelError(f"Loading and probing took over {timeout:g} s; raise --load-timeout if it needs longer.")
        outcome = self._outcome.result()
        if outcome is None:
            cause = await self.stop()
            if self._process.returncode == -signal.SIGKILL:
                raise Killed("The worker was killed while it loaded the model, most likely for lack of memory.")
            raise Crashed(f"The worker {cause} while it loaded the model. {self._output.last_line}".strip())
        if isinstance(outcome, LoadFailed):
            raise ModelError(outcome.reason)
        self._output.read()
        self._output.withheld = any(spec.datatype in ("BYTES", ANY) for spec in outcome.inputs)
        self.last, self.load_seconds = Report(outcome.capacity), time.monotonic() - began
        self.has_spare_threads = request.spare_threads > request.threads and outcome.engine is not None
        self.warm_bytes = system.private_memory(self.pid)
        self._set_oom_score(500)
        return outcome

    def send(self, message: msgspec.Struct) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(frame(message))

    @property
    def is_suspended(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return False

    def kill(self) -> None:
        self._process.kill()
        self.closed.set()

    async def stop(self) -> str:
        """End the process, which has nothing to save, and say how it ended."""
        deadline = time.monotonic() + 1
        while self.closed.is_set() and self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.005)  # its own exit status is on the way
        self.kill()
        if self._transport:
            self._transport.abort()
        else:
            self._socket.close()
        while (status := self._process.poll()) is None:
            await asyncio.sleep(0.005)
        self._output.read()
        self._output.close()
        return f"exited with status {status}" if status >= 0 else f"was ended by {_signal_name(-status)}"

    def data_received(self, data: bytes) -> None:
        if self.closed.is_set():
            return
        if self._outcome.done():
            for report in self._frames.feed(data):
                self._on_report(self, report)
        elif outcomes := self._first_frames.feed(data):
            self._outcome.set_result(outcomes[0])

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        if not self._outcome.done():
            self._outcome.set_result(None)

    def _set_oom_score(self, score: int) -> None:
        """When memory runs out, a loading worker should go first, then a serving one, and the server last."""
        with suppress(OSError):
            Path(f"/proc/{self.pid}/oom_score_adj").write_text(str(score))


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")
