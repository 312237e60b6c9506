"""Running the peers, each in a process of its own, and finding their best settings."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from numpy._core._multiarray_umath import __cpu_features__

from benchmarks import harness
from benchmarks.server import wait_for

Settings = dict[str, Any]  # a script's arguments; those in capitals are variables of its environment
Choices = Mapping[str, list[Any]]  # for each setting, with the likeliest first

HAS_AVX512 = __cpu_features__.get("AVX512_SKX", False)
CTRANSLATE2_SWITCHES: Choices = {"CT2_FORCE_CPU_ISA": ["AVX512"] * HAS_AVX512 + [None], "CT2_USE_MKL": [None, "0"]}
_HUB = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class Answer(NamedTuple):
    seconds: float  # in the library
    file_seconds: float  # from the request's file to the answers' file
    answers: Any


class Script:
    """A script of scripts.py. It loads its model once, and answers until it is closed."""

    def __init__(self, task: str, settings: Settings) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._request = Path(self._folder.name, "request.json")
        arguments = {name: value for name, value in settings.items() if not name.isupper()}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.peers.scripts", task, json.dumps(arguments, default=str)],
            env=environment(settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, fields: dict) -> Answer:
        def exchange() -> float:
            print(self._request, file=self.process.stdin, flush=True)
            return float(self.process.stdout.readline())

        self._request.write_text(json.dumps(fields, default=str))
        file_seconds, seconds = harness.timed(exchange)
        return Answer(seconds, file_seconds, json.loads(Path(f"{self._request}.out").read_bytes()))

    def close(self) -> None:
        self.process.communicate()
        self._folder.cleanup()


def environment(settings: Settings) -> dict[str, str]:
    """Modules are compiled once, as an installed program's are, and nothing asks the hub."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return inherited | _HUB | {name: each for name, each in settings.items() if name.isupper() and each}


def best_settings(name: str, choices: Choices, seconds: Callable[[Settings], float]) -> Settings:
    """Try each setting's values in turn, with the best of those before. The result is kept for this kind of machine."""
    file = harness.WORK / "settings" / f"{name}-{harness.cores()}-cores{'-avx512' * HAS_AVX512}.json"
    if file.exists():
        return json.loads(file.read_text())

    @cache
    def trial(settings: str) -> float:
        harness.note(f"  {name}: {(taken := seconds(json.loads(settings))):.4f} s with {settings}")
        return taken

    best = {setting: values[0] for setting, values in choices.items()}
    for setting, values in choices.items():
        best = min((best | {setting: value} for value in values), key=lambda each: trial(json.dumps(each)))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(best))
    return best


@contextmanager
def server(module: str, *arguments: object, settings: Settings | None = None) -> Iterator[str]:
    """A module of this package, whose last argument is its port. It yields HOST:PORT."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    command = [sys.executable, "-m", f"benchmarks.peers.{module}", *map(str, arguments), str(port)]
    process = psutil.Popen(command, env=environment(settings or {}), stdout=subprocess.DEVNULL)

    def is_listening() -> bool:
        assert process.poll() is None, f"{module} exited"
        with socket.socket() as probe:
            return not probe.connect_ex((host, port))

    try:
        wait_for(is_listening, module, 60)
        yield f"{host}:{port}"
    finally:
        for each in [process, *process.children(recursive=True)] if process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
