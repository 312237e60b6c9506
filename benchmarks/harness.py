"""What the benchmarks share: models for both sides, a server, alternating runs, memory and tables."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil

from benchmarks.server import Server, T, serve

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "
WORK = Path(__file__).parents[1] / "build" / "benchmarks"  # exports and conversions, kept between runs


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source", type=Path, help="a text file, one input a line")
    parser.add_argument("--model", default=MODEL, help="a hub id or a checkpoint folder")
    parser.add_argument("--prefix", default=PREFIX, help="put before every input")
    parser.add_argument("--lines", type=int, help="use this many lines, evenly spread; by default all")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs; the median is reported")
    return parser


def lines(path: Path, count: int | None = None) -> list[str]:
    found = path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
    return found[:: max(len(found) // count, 1)][:count] if count else found


def cores() -> int:
    return len(os.sched_getaffinity(0))


def exported(source: str, precision: str) -> Path:
    """A store that holds this model alone."""
    store = WORK / f"{Path(source).name}-{precision}"
    command = [sys.executable, "-m", "seqserve", "export", source, "--store", str(store), "--precision", precision]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return store


def converted(source: str, precision: str = "float32") -> Path:
    """The model for CTranslate2. It can quantise float32 as it loads, but then starts more slowly."""
    folder = WORK / f"{Path(source).name}-ctranslate2-{precision}".removesuffix("-float32")
    if not (folder / "model.bin").exists():
        converter = [sys.executable, "-m", "ctranslate2.converters.transformers", "--quantization", precision]
        subprocess.run([*converter, "--model", source, "--output_dir", folder, "--force"], check=True)
    return folder


def serving(store: Path, *flags: str) -> AbstractContextManager[Server]:
    """A server with its default settings."""
    return serve(store, *flags)


def pss(process: psutil.Process) -> int:
    """The bytes that a process and its descendants hold, with shared pages counted once."""
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += each.memory_full_info().pss
    return total


def with_peak_memory(pid: int, work: Callable[[], T], interval_s: float = 0.5) -> tuple[T, int]:
    """What `work` returns, and the process's highest `pss` meanwhile."""
    process, peak = psutil.Process(pid), 0
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work)
        while not peak or not result.done():
            wait([result], interval_s)
            peak = max(peak, pss(process))
    return result.result(), peak


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def alternate(runs: int, sides: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each side's median. The sides take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: measure() for name, measure in sides.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in sides}


def show(header: list[str], rows: list[list[str]]) -> None:
    """Print a table in Markdown."""
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


def note(text: str) -> None:
    """Progress goes to standard error, so that standard output is what the docs hold."""
    print(text, file=sys.stderr, flush=True)
