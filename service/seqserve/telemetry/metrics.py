"""The server's Prometheus registry. Only models of the store become labels, so the series are bounded."""

import asyncio
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import prometheus_client as prometheus
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seqserve.supervisor import resources

_LABELS = ["model", "version"]
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LINGER = 300  # seconds that a dropped version's series stay, so that their last values are scraped

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
_registry = CollectorRegistry()
prometheus.ProcessCollector(registry=_registry)
_families: list[Counter | Histogram] = []
_users: Tally[tuple[str, str]] = Tally()


def _counter(name: str, description: str, *labels: str) -> Counter:
    _families.append(family := Counter(f"seqserve_{name}", description, [*_LABELS, *labels], registry=_registry))
    return family


def _histogram(name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    family = Histogram(f"seqserve_{name}", description, [*_LABELS, *labels], registry=_registry, buckets=buckets)
    _families.append(family)
    return family


_REQUESTS = _counter("requests_total", "Requests, by outcome: ok, cancelled or an error's code.", "method", "code")
_DURATION = _histogram("request_duration_seconds", "From a parsed request to its reply.", _SECONDS, "method")
_QUEUED = _histogram("queue_duration_seconds", "A request's wait for its first step.", _SECONDS)
_FIRST_TOKEN = _histogram("time_to_first_token_seconds", "From a parsed request to its first token.", _SECONDS)
_BATCH = _histogram("batch_size", "Rows in a step.", _ROWS)
_STEP = _histogram("step_duration_seconds", "A worker's step, encoding included.", _SECONDS)
_INPUT = _counter("input_tokens_total", "Source tokens.")
_OUTPUT = _counter("output_tokens_total", "Generated tokens.")
_RESTARTS = _counter("worker_restarts_total", "Workers that died or hung, and were replaced.")


class RequestMetrics:
    def __init__(self, model: str, version: str) -> None:
        self._labels = (model, version)
        self._series: dict[tuple[str, str], tuple[Counter, Histogram]] = {}

    def request(self, method: str, code: str, seconds: float | None = None) -> None:
        if (series := self._series.get((method, code))) is None:
            series = _REQUESTS.labels(*self._labels, method, code), _DURATION.labels(*self._labels, method)
            self._series[method, code] = series
        series[0].inc()
        if seconds is not None:
            series[1].observe(seconds)


UNROUTED = RequestMetrics("", "")  # for requests that reached no model


class VersionMetrics(RequestMetrics):
    def __init__(self, model: str, version: str) -> None:
        super().__init__(model, version)
        _users[self._labels] += 1
        self.queue_duration = _QUEUED.labels(*self._labels)
        self.time_to_first_token = _FIRST_TOKEN.labels(*self._labels)
        self.batch_size = _BATCH.labels(*self._labels)
        self.step_duration = _STEP.labels(*self._labels)
        self.restarts = _RESTARTS.labels(*self._labels)
        self._input, self._output = _INPUT.labels(*self._labels), _OUTPUT.labels(*self._labels)

    def tokens(self, read: int, written: int) -> None:
        if read:
            self._input.inc(read)
            self._output.inc(written)

    def close(self) -> None:
        asyncio.get_running_loop().call_later(_LINGER, self._remove)

    def _remove(self) -> None:
        _users[self._labels] -= 1
        if not _users[self._labels]:
            del _users[self._labels]
            for family in _families:
                family.remove_by_labels(dict(zip(_LABELS, self._labels, strict=True)))


@dataclass
class Gauges:
    """One version at the moment of a scrape."""

    model: str
    version: str
    info: tuple[str, str, str] | None = None  # runtime, provider and optimisation level, if it is ready
    queue_depth: int = 0
    active_rows: int = 0
    state_bytes: int = 0
    workers: list[int] = field(default_factory=list)  # process ids


async def render(versions: list[Gauges]) -> bytes:
    """Reading processes' memory takes milliseconds, so a thread does it."""
    return await asyncio.to_thread(lambda: b"".join(map(prometheus.generate_latest, (_registry, _Scrape(versions)))))


@dataclass
class _Scrape(Collector):
    versions: list[Gauges]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        depth = _gauge("queue_depth", "Segments that wait for a worker, at most a window of them for each request.")
        rows = _gauge("active_rows", "Rows being decoded.")
        state = _gauge("state_bytes", "Decoding state.")
        memory = _gauge("worker_memory_bytes", "The workers' proportional set size.")
        ready = _gauge("model_ready", "1 for a version that serves; 0 for one that is loading or has failed.")
        info = _gauge("model_info", "The settings in use.", "runtime", "provider", "optimization")
        for each in self.versions:
            labels = [each.model, each.version]
            ready.add_metric(labels, each.info is not None)
            if each.info:
                info.add_metric([*labels, *each.info], 1)
                depth.add_metric(labels, each.queue_depth)
                rows.add_metric(labels, each.active_rows)
                state.add_metric(labels, each.state_bytes)
                memory.add_metric(labels, resources.memory_of(each.workers))
        yield from (depth, rows, state, memory, ready, info)
        if _has_gpus():
            yield from _gpus()


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"seqserve_{name}", description, labels=[*_LABELS, *labels])


@cache
def _has_gpus() -> bool:
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return True
    return False


def _gpus() -> list[GaugeMetricFamily]:
    import pynvml

    used = GaugeMetricFamily("seqserve_gpu_memory_used_bytes", "By every process.", labels=["gpu"])
    total = GaugeMetricFamily("seqserve_gpu_memory_total_bytes", "The device's memory.", labels=["gpu"])
    busy = GaugeMetricFamily("seqserve_gpu_utilization_ratio", "The share of time in kernels.", labels=["gpu"])
    with suppress(pynvml.NVMLError):
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # a partitioned GPU reports no utilisation
                device = pynvml.nvmlDeviceGetHandleByIndex(index)
                memory = pynvml.nvmlDeviceGetMemoryInfo(device)
                used.add_metric([str(index)], memory.used)
                total.add_metric([str(index)], memory.total)
                busy.add_metric([str(index)], pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100)
    return [used, total, busy]
