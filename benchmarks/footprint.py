"""How soon a server is ready, what memory it holds under load, and how both time and memory grow with the work."""

import statistics
import time
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path

import psutil
import uvloop

from benchmarks import harness
from benchmarks.server import wait_for
from seqserve.bench.http import HttpClient
from seqserve.bench.load import Measurement, closed_loop

CLIENTS = 64


def workloads(lines: list[str], prefix: str) -> Iterator[tuple[str, str, list[dict], int]]:
    """Name, route, requests and clients. The larger of each pair repeats the smaller, so it is ten times the work."""
    for times in (1, 10):
        document = " ".join(lines * times)
        request = {"text": document, "source": "en", "target": "de", "num_beams": 1}
        yield f"A document of {len(document):,} characters", "translate", [request], 1
    for times in (1, 10):
        requests = [{"input": [prefix + line]} for line in lines * times]
        yield f"{CLIENTS * times} clients, {len(requests):,} requests", "generate", requests, CLIENTS * times


async def send(url: str, route: str, requests: list[dict], clients: int) -> Measurement:
    async with aclosing(HttpClient(url)) as client:
        return await closed_loop([client.prepare(route, request) for request in requests], clients)


def run(store: Path, route: str, requests: list[dict], clients: int) -> tuple[float, float, float, float]:
    """On a fresh server: the seconds until it is ready and for the work, and its bytes when idle and at most."""
    began = time.perf_counter()
    with harness.serving(store) as server:
        wait_for(lambda: server.http.get("/health/ready").is_success)
        ready = time.perf_counter() - began
        idle = harness.pss(psutil.Process(server.process.pid))
        result, peak = harness.with_peak_memory(server, lambda: uvloop.run(send(server.url, route, requests, clients)))
    assert not result.failures, result.failures
    return ready, result.seconds, idle, peak


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.set_defaults(lines=2 * CLIENTS)
    args = parser.parse_args()
    store = harness.exported(args.model, "int8")
    rows = []
    for name, *workload in workloads(harness.lines(args.source, args.lines), args.prefix):
        runs = [run(store, *workload) for _ in range(args.runs)]
        ready, seconds, idle, most = map(statistics.median, zip(*runs, strict=True))
        rows.append([name, f"{ready:.1f}", f"{seconds:.1f}", f"{idle / 1e6:,.0f}", f"{most / 1e6:,.0f}"])
    harness.show(["Work", "Ready (s)", "Time (s)", "Idle PSS (MB)", "Peak PSS (MB)"], rows)


if __name__ == "__main__":
    main()
