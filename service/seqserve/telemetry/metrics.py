"""The counters and histograms. Only models of the store become labels, so the series are bounded."""

import time
from functools import cached_property

import prometheus_client as prometheus
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from seqserve.contracts.backend import Snapshot
from seqserve.telemetry.sums import Sums

_LABELS = ["model", "version"]
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LINGER = 300  # seconds that a dropped version's series stay, so that their last values are scraped

REGISTRY = _registry = CollectorRegistry()
prometheus.ProcessCollector(registry=_registry)
SUMS = Sums(_registry)
_families: list[Counter | Histogram] = []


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
_INPUT = _counter("input_tokens_total", "Source tokens that workers have read.")
_OUTPUT = _counter("output_tokens_total", "Tokens that workers have generated.")
_RESTARTS = _counter("worker_restarts_total", "Workers that died or hung, and were replaced.")
_FLAGS = _counter("flags_total", "Translations that still failed a check, by flag.", "flag")
_LOADS = _counter("model_loads_total", "Attempts to load a version, by outcome: ok or failed.", "outcome")
_LOAD_DURATION = _histogram("model_load_duration_seconds", "From the need for a version to its readiness.", _SECONDS)
_EVICTIONS = _counter("model_evictions_total", "On-demand versions that left, by reason: memory, disk, idle.", "reason")
_CACHE_HITS = _counter("result_cache_hits_total", "Segments that the result cache answered.")
_CACHE_MISSES = _counter("result_cache_misses_total", "Repeatable segments that the result cache lacked.")
FRONTEND_RESTARTS = Counter("seqserve_frontend_restarts_total", "Front ends that died or hung.", registry=_registry)
DEEPL_CHARACTERS = Counter("seqserve_deepl_characters_total", "The usage of DeepL's API.", registry=_registry)
JOBS = Counter("seqserve_jobs_total", "Jobs and documents that ended.", ["task", "state"], registry=_registry)
JOB_ROWS = Counter("seqserve_job_rows_total", "Rows of jobs: ok or failed.", ["task", "outcome"], registry=_registry)
JOBS_RUNNING = Gauge("seqserve_jobs_running", "Jobs and documents that this replica works on.", registry=_registry)
CACHE_BYTES = Gauge("seqserve_result_cache_bytes", "What the result cache holds.", registry=_registry)


class VersionMetrics:
    """One version's series. Each appears when it is first used."""

    def __init__(self, model: str, version: str) -> None:
        self._labels = (model, version)
        self._requests: dict[tuple[str, str], tuple[Counter, Histogram]] = {}

    queue_duration = cached_property(lambda self: _QUEUED.labels(*self._labels))
    time_to_first_token = cached_property(lambda self: _FIRST_TOKEN.labels(*self._labels))
    batch_size = cached_property(lambda self: _BATCH.labels(*self._labels))
    step_duration = cached_property(lambda self: _STEP.labels(*self._labels))
    restarts = cached_property(lambda self: _RESTARTS.labels(*self._labels))
    input_tokens = cached_property(lambda self: _INPUT.labels(*self._labels))
    output_tokens = cached_property(lambda self: _OUTPUT.labels(*self._labels))
    cache_hits = cached_property(lambda self: _CACHE_HITS.labels(*self._labels))
    cache_misses = cached_property(lambda self: _CACHE_MISSES.labels(*self._labels))

    def request(self, method: str, code: str, seconds: float | None = None) -> None:
        if (series := self._requests.get((method, code))) is None:
            series = _REQUESTS.labels(*self._labels, method, code), _DURATION.labels(*self._labels, method)
            self._requests[method, code] = series
        series[0].inc()
        if seconds is not None:
            series[1].observe(seconds)

    def tokens(self, read: int, written: int) -> None:
        self.input_tokens.inc(read)
        self.output_tokens.inc(written)

    def flagged(self, flag: str) -> None:
        _FLAGS.labels(*self._labels, flag).inc()

    def loaded(self, seconds: float) -> None:
        _LOADS.labels(*self._labels, "ok").inc()
        _LOAD_DURATION.labels(*self._labels).observe(seconds)
        for counter in (self.restarts, self.input_tokens, self.output_tokens):
            counter.inc(0)  # a rate needs a sample before the first event

    def failed_to_load(self) -> None:
        _LOADS.labels(*self._labels, "failed").inc()

    def evicted(self, reason: str) -> None:
        _EVICTIONS.labels(*self._labels, reason).inc()


UNROUTED = VersionMetrics("", "")  # for requests that reached no model

_versions: dict[tuple[str, str], VersionMetrics] = {}
_dropped_at: dict[tuple[str, str], float] = {}


def of(model: str, version: str) -> VersionMetrics:
    if (found := _versions.get((model, version))) is None:
        found = _versions[model, version] = VersionMetrics(model, version)
    return found


def keep(snapshot: Snapshot) -> None:
    """Let the series of every version that is no longer in use expire."""
    now = time.monotonic()
    for labels in list(_versions):
        model = snapshot.models.get(labels[0])
        if (version := model and model.versions.get(labels[1])) and version.state != "unloaded":
            _dropped_at.pop(labels, None)
        elif now - _dropped_at.setdefault(labels, now) > _LINGER:
            del _versions[labels], _dropped_at[labels]
            SUMS.forget(tuple(zip(_LABELS, labels, strict=True)))
            for family in _families:
                family.remove_by_labels(dict(zip(_LABELS, labels, strict=True)))


def render() -> bytes:
    """This process's counters and histograms, with those of its front ends."""
    return prometheus.generate_latest(SUMS)
