"""A real `seqserve serve` process on free loopback ports."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str = "the condition", timeout: float = 120) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return value


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log_file: Path) -> None:
        self.process = process
        self._log_file = log_file
        listening = self.wait_for_event("listening")
        self.url: str = listening["http"]
        self.grpc_address: str = listening["grpc"]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, limits=httpx.Limits())

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def events(self, message: str) -> list[dict[str, Any]]:
        """The log's JSON lines that have this message."""
        lines = (json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{") and message in line)
        return [line for line in lines if line["message"] == message]

    def wait_for_event(self, message: str) -> dict[str, Any]:
        wait_for(lambda: self.events(message) or self.process.poll() is not None, f"{message!r} in the log")
        assert self.events(message), f"the server exited:\n{self.log}"
        return self.events(message)[0]

    def workers(self) -> list[psutil.Process]:
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if not any(part.startswith("seqserve.app.") for part in child.cmdline()):  # a front end
                    found.append(child)
        return found

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of `seqserve_NAME` that have these labels."""
        lines = (line for line in self.http.get("/metrics").text.splitlines() if line.startswith(f"seqserve_{name}"))
        families = text_string_to_metric_families("\n".join(lines))
        samples = (sample for family in families for sample in family.samples if sample.name == f"seqserve_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def _start(arguments: list[str], variables: Mapping[str, str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "seqserve", *arguments]
    return subprocess.Popen(command, env={**os.environ, **variables}, stdout=log, stderr=log)


@contextmanager
def serve(
    store: Path, *flags: str, env: Mapping[str, str] | None = None, wait: bool = True, start: Callable = _start
) -> Iterator[Server]:
    """Serve `store`.

    It yields once every model has loaded or failed, or with `wait=False` as soon as the ports are open.
    """
    defaults = {"SEQSERVE_HTTP_PORT": "0", "SEQSERVE_GRPC_PORT": "0"}
    with tempfile.NamedTemporaryFile(suffix=".log") as log, tempfile.TemporaryDirectory() as data:
        defaults["SEQSERVE_DATA_DIR"] = data
        process = start(["serve", "--store", str(store), *flags], {**defaults, **(env or {})}, log)
        try:
            server = Server(process, Path(log.name))
            with server.http:
                if wait:
                    server.wait_for_event("started")
                yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()
            if sys.exception() or "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it when a test fails
                print(Path(log.name).read_text(errors="replace")[-4000:])
