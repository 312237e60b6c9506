"""seqserve with its default settings beside other servers, through the network, with the load on the same cores.

clients   64 clients that send one sentence each, beside CTranslate2 behind a batching server
arrivals  random arrivals at 60% of CTranslate2's bulk throughput, likewise
single    one sentence at a time, likewise
tensor    64 clients of a tiny tensor model, beside LitServe
curve     latency against throughput for seqserve and CTranslate2, drawn to --plot
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import onnx
import psutil
import uvloop

from benchmarks import harness
from benchmarks.balancer import free_ports
from benchmarks.peers.batch_decoders import Setting, isolated, with_ctranslate2
from benchmarks.server import wait_for
from seqserve.bench import report
from seqserve.bench.http import HttpClient
from seqserve.bench.load import Call, Measurement, closed_loop, random_arrivals

Side = Callable[[], AbstractContextManager[str]]  # runs a server, and gives its URL
Load = Callable[[list[Call]], Awaitable[Measurement]]
Figures = dict[str, tuple[float, float]]  # ours and the peer's

CLIENTS = 64


@contextmanager
def ours(store: Path) -> Iterator[str]:
    with harness.serving(store) as server:
        yield server.url


@contextmanager
def peer(name: str, *arguments: Path, environment: dict[str, str] | None = None, **settings: float) -> Iterator[str]:
    [port] = free_ports(1)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (settings | {"port": port}).items()]
    command = [sys.executable, "-m", f"benchmarks.peers.{name}", *arguments, *flags]
    process = psutil.Popen(command, env=os.environ | (environment or {}), stdout=subprocess.DEVNULL)
    url = f"http://127.0.0.1:{port}"

    def ready() -> bool:
        assert process.poll() is None, f"{name} exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    try:
        wait_for(ready, name)
        yield url
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def measure(url: str, route: str, requests: list[dict], load: Load) -> Measurement:
    async def run() -> Measurement:
        async with aclosing(HttpClient(url)) as client:
            calls = [client.prepare(route, request) for request in requests]
            await closed_loop(calls[: min(CLIENTS, len(calls) // 8 + 1)], CLIENTS)  # a warm-up
            return await load(calls)

    result = uvloop.run(run())
    assert not result.failures, f"requests to {url} failed: {result.failures}"
    return result


def compare(sides: Mapping[str, Side], route: str, requests: list[dict], load: Load, runs: int) -> Figures:
    """The sides take turns. Only the one being measured is running, since an idle server may poll."""
    results = {name: [] for name in sides}
    for _ in range(runs):
        for name, side in sides.items():
            with side() as url:
                results[name].append(measure(url, route, requests, load))
    rows, figures = [], {}
    for figure in ("requests_per_second", "tokens_per_second", "p50_ms", "p99_ms"):
        series = [[getattr(run, figure) for run in each] for each in results.values()]
        mine, theirs = figures[figure] = tuple(map(statistics.median, series))
        if mine:
            cells = [f"{statistics.median(each):,.1f} ({min(each):,.0f} to {max(each):,.0f})" for each in series]
            rows.append([figure, *cells, f"{theirs / mine if figure.endswith('_ms') else mine / theirs:.2f}"])
    harness.show([f"{len(requests):,} requests", *sides, "Our advantage"], rows)
    return figures


class Benchmarks:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._store = harness.exported(args.model, "int8")
        self._files = harness.converted(args.model), max(self._store.glob("*/*/tokenizer.json"))
        tuned = harness.WORK / f"{self._store.name}-beams1.json"
        if not tuned.exists():
            print("CTranslate2 has not been tuned for this machine. For a fair result, run benchmarks.bulk first.")
        self._setting = Setting(**json.loads(tuned.read_text())) if tuned.exists() else Setting(32, harness.cores(), 1)

    def clients(self) -> Figures:
        load = partial(closed_loop, clients=CLIENTS)
        return compare(self._sides(CLIENTS), "generate", self._requests(1), load, self._args.runs)

    def arrivals(self) -> Figures:
        rate = 0.6 * (self._args.peer_bulk or self._peer_bulk())
        print(f"{rate:.1f} arrivals a second")
        load = partial(random_arrivals, rate=rate)
        return compare(self._sides(CLIENTS), "generate", self._requests(0.6), load, self._args.runs)

    def single(self) -> Figures:
        return compare(
            self._sides(1), "generate", self._requests(0.05), partial(closed_loop, clients=1), self._args.runs
        )

    def tensor(self) -> None:
        rows = np.random.default_rng(0).standard_normal((256, 1, 16)).round(4).tolist()
        requests = [{"inputs": {"x": row}} for row in islice(cycle(rows), 8 * self._args.lines)]
        with tempfile.TemporaryDirectory() as store:
            model = save_tiny_model(Path(store, "tiny", "1", "model.onnx"))
            # The best of the settings tried on two cores. Its `fast_queue` was slower.
            litserve = partial(
                peer, "litserve_server", model, workers=1, api_servers=harness.cores(), batch=64, wait=0.005
            )
            sides = {"seqserve": partial(ours, Path(store)), "LitServe": litserve}
            compare(sides, "predict", requests, partial(closed_loop, clients=CLIENTS), self._args.runs)

    def curve(self) -> None:
        curves = {}
        for clients, share in ((1, 0.03), (4, 0.08), (16, 0.2), (CLIENTS, 0.5)):
            for name, side in self._sides(clients).items():
                with side() as url:
                    run = measure(url, "generate", self._requests(share), partial(closed_loop, clients=clients))
                curves.setdefault(name, []).append(run)
        report.plot(curves, self._args.plot)
        print(f"Wrote {self._args.plot}")

    def _requests(self, share: float) -> list[dict]:
        lines = harness.lines(self._args.source, max(round(share * self._args.lines), 1))
        return [{"input": [self._args.prefix + line]} for line in lines]

    def _sides(self, clients: int) -> dict[str, Side]:
        """CTranslate2 gets the settings that suit the load: a lone client is served best by all cores at once."""
        workers, threads = (1, harness.cores()) if clients == 1 else (harness.cores(), 1)
        settings = {"workers": workers, "threads": threads, "batch": CLIENTS // workers}
        theirs = partial(peer, "ctranslate2_server", *self._files, environment=self._setting.environment, **settings)
        return {"seqserve": partial(ours, self._store), "CTranslate2": theirs}

    def _peer_bulk(self) -> float:
        """CTranslate2's sentences a second in process, where it can sort them all by length."""
        texts = [request["input"][0] for request in self._requests(1)]
        options = {"num_beams": 1, "max_new_tokens": 256}
        return len(texts) / isolated(with_ctranslate2, *self._files, "int8", self._setting, texts, options).seconds


def save_tiny_model(path: Path) -> Path:
    """Two layers, 16 to 64 to 4: so little work that the server itself is what is measured."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[batch, 16] x) => (float[batch, 4] y) {
            hidden = MatMul(x, first)
            active = Relu(hidden)
            y = MatMul(active, second)
        }""")
    for name, shape in (("first", (16, 64)), ("second", (64, 4))):
        weights = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    path.parent.mkdir(parents=True)
    onnx.save(model, path)
    return path


def main() -> None:
    names = ["clients", "arrivals", "single", "tensor", "curve"]
    parser = harness.arguments(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.set_defaults(lines=1000)  # for `clients`; the others take a share that lasts about as long
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--peer-bulk", type=float, help="CTranslate2's sentences a second in bulk; measured if not given"
    )
    parser.add_argument("--plot", type=Path, default=harness.WORK / "latency.png")
    args = parser.parse_args()
    benchmarks = Benchmarks(args)
    for name in args.only:
        print(f"\n{name}", flush=True)
        getattr(benchmarks, name)()


if __name__ == "__main__":
    main()
