"""Several processes' metrics as one server's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

Labels = tuple[tuple[str, str], ...]
_Series = tuple[str, bool, str, Labels]  # its family, whether it only grows, and its own name and labels

_ADDITIVE_GAUGES = ("process_resident_memory_bytes", "process_virtual_memory_bytes", "seqserve_jobs_running")
_decode = msgspec.msgpack.Decoder(list[tuple[_Series, float]]).decode


class Sums(Collector):
    """A registry's series with those of the same registry in other processes. Only `collect` is for other threads."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._others: dict[object, bytes] = {}  # by process, with those that have ended under None

    def export(self) -> bytes:
        """This process's series, for another to `include`."""
        series = [
            ((family.name, family.type != "gauge", sample.name, tuple(sample.labels.items())), sample.value)
            for family in self._registry.collect()
            if family.type != "gauge" or family.name in _ADDITIVE_GAUGES
            for sample in family.samples
        ]
        return msgspec.msgpack.encode(series)

    def include(self, process: object, exported: bytes) -> None:
        self._others = self._others | {process: exported}

    def retire(self, process: object) -> None:
        """Keep the counts of a process that has ended, so that the sums never fall."""
        others = dict(self._others)
        ended = _total(others.pop(each) for each in (None, process) if each in others)
        self._others = others | {None: _encode(ended, lambda series: series[1])}

    def forget(self, labels: Labels) -> None:
        """Drop what ended processes counted under labels that begin with these."""
        if ended := self._others.get(None):
            self.include(None, _encode(_total([ended]), lambda series: series[3][: len(labels)] != labels))

    def collect(self) -> Iterator[Metric]:
        others: defaultdict[str, dict[tuple[str, Labels], float]] = defaultdict(dict)
        for (family_name, _, name, labels), value in _total(self._others.values()).items():
            others[family_name][name, labels] = value
        for family in self._registry.collect():
            if values := others.get(family.name):
                for sample in family.samples:
                    key = sample.name, tuple(sample.labels.items())
                    values[key] = values.get(key, 0) + sample.value
                family.samples = [Sample(name, dict(labels), value) for (name, labels), value in values.items()]
            yield family


def _total(exports: Iterable[bytes]) -> dict[_Series, float]:
    total: defaultdict[_Series, float] = defaultdict(float)
    for exported in exports:
        for series, value in _decode(exported):
            total[series] += value
    return total


def _encode(values: dict[_Series, float], is_kept: Callable[[_Series], bool]) -> bytes:
    return msgspec.msgpack.encode([(series, value) for series, value in values.items() if is_kept(series)])
