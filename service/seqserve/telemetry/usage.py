"""What each tenant has used: the counters `seqserve_tenant_*`. Only the operator names tenants, so they are bounded."""

import re
from collections.abc import Iterator

from prometheus_client import Gauge
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from seqserve.telemetry import metrics

_COUNTERS = {
    "requests": "Requests that were answered, in whole or in part.",
    "input_tokens": "Tokens read.",
    "output_tokens": "Tokens generated.",
    "audio_seconds": "Sound read.",
    "deepl_characters": "Characters translated through DeepL's API.",
    "over_quota": "Requests refused for a quota.",
}
_SAMPLE = re.compile(rb'^seqserve_tenant_(\w+)_total\{tenant="(.*)"\} (\S+)\n', re.MULTILINE)

TENANTS_FILE_REFUSED = Gauge(
    "seqserve_tenants_file_refused", "1 while an earlier tenants file stays in force.", registry=metrics.REGISTRY
)


class Account:
    """Plain numbers, which cost a request far less than Prometheus's counters would."""

    requests = input_tokens = output_tokens = deepl_characters = over_quota = 0
    audio_seconds = 0.0


_accounts: dict[str, Account] = {}


def of(tenant: str) -> Account:
    """This process's part."""
    return _accounts.get(tenant) or _accounts.setdefault(tenant, Account())


def count_deepl_characters(tenant: str, characters: int) -> None:
    metrics.DEEPL_CHARACTERS.inc(characters)
    of(tenant).deepl_characters += characters


def totals(scrape: bytes, tenant: str) -> dict[str, float]:
    """A tenant's counters in a scrape, which has the sums over the front ends."""
    found = {name.decode(): float(value) for name, own, value in _SAMPLE.findall(scrape) if own == tenant.encode()}
    return dict.fromkeys(_COUNTERS, 0.0) | found


def without_others(scrape: bytes, tenant: str) -> bytes:
    return _SAMPLE.sub(lambda sample: sample[0] if sample[2] == tenant.encode() else b"", scrape)


class _Counters(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        accounts = _accounts.copy()  # the loop may add one while this thread reads
        for name, description in _COUNTERS.items():
            family = CounterMetricFamily(f"seqserve_tenant_{name}", description, labels=["tenant"])
            for tenant, account in accounts.items():
                family.add_metric([tenant], getattr(account, name))
            yield family


metrics.REGISTRY.register(_Counters())
