"""The metrics that are read at the moment of a scrape."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seqserve.telemetry import system


@dataclass
class Gauges:
    """Of one version."""

    model: str
    version: str
    state: str
    traffic: float = 0
    is_held_back: bool = False
    info: tuple[str, str, str] | None = None  # runtime, provider and optimisation level, if it is in memory
    queue_depth: int = 0
    active_rows: int = 0
    state_bytes: int = 0
    workers: list[int] = field(default_factory=list)  # process ids


def render(versions: list[Gauges], budget: int, is_store_reachable: bool) -> bytes:
    """Reading processes' memory takes milliseconds, so call it in a thread."""
    return generate_latest(_Scrape(versions, budget, is_store_reachable))


@dataclass
class _Scrape(Collector):
    versions: list[Gauges]
    budget: int
    is_store_reachable: bool

    def collect(self) -> Iterator[GaugeMetricFamily]:
        depth = _gauge("queue_depth", "Segments that wait for a worker, at most a window of them for each request.")
        rows = _gauge("active_rows", "Rows being decoded.")
        state = _gauge("state_bytes", "Decoding state.")
        memory = _gauge("worker_memory_bytes", "The workers' proportional set size.")
        ready = _gauge("model_ready", "1 for a version that takes requests, idle or not; 0 if it is loading or failed.")
        loaded = _gauge("model_loaded", "1 for a version that is in memory.")
        traffic = _gauge("traffic_ratio", "The version's share of the requests that name none.")
        held = _gauge("version_held_back", "1 for a version that the gate gives no traffic.")
        info = _gauge("model_info", "The settings in use.", "runtime", "provider", "optimization")
        for each in self.versions:
            labels = [each.model, each.version]
            ready.add_metric(labels, each.state in ("ready", "idle"))
            loaded.add_metric(labels, each.info is not None)
            traffic.add_metric(labels, each.traffic)
            held.add_metric(labels, each.is_held_back)
            if each.info:
                info.add_metric([*labels, *each.info], 1)
                depth.add_metric(labels, each.queue_depth)
                rows.add_metric(labels, each.active_rows)
                state.add_metric(labels, each.state_bytes)
                memory.add_metric(labels, system.memory(each.workers))
        yield from (depth, rows, state, memory, ready, loaded, traffic, held, info)
        yield GaugeMetricFamily("seqserve_memory_budget_bytes", "The whole server's budget.", self.budget)
        yield GaugeMetricFamily("seqserve_store_reachable", "1 if the last look succeeded.", self.is_store_reachable)
        if gpus := system.gpus():
            yield from _of_gpus(gpus)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"seqserve_{name}", description, labels=["model", "version", *labels])


def _of_gpus(gpus: list[system.Gpu]) -> list[GaugeMetricFamily]:
    used = GaugeMetricFamily("seqserve_gpu_memory_used_bytes", "By every process.", labels=["gpu"])
    total = GaugeMetricFamily("seqserve_gpu_memory_total_bytes", "The device's memory.", labels=["gpu"])
    busy = GaugeMetricFamily("seqserve_gpu_utilization_ratio", "The share of time in kernels.", labels=["gpu"])
    for gpu in gpus:
        used.add_metric([str(gpu.number)], gpu.used)
        total.add_metric([str(gpu.number)], gpu.total)
        if gpu.utilization is not None:
            busy.add_metric([str(gpu.number)], gpu.utilization)
    return [used, total, busy]
