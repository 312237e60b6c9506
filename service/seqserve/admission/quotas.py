"""Tenants' quotas, as leaky buckets that hold a minute's worth."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from seqserve.admission.tenants import Tenants
from seqserve.errors import QuotaExceeded


class Quotas(Protocol):
    """One process of a server keeps the buckets, and its front ends ask that one."""

    async def take(self, tenant: str) -> None:
        """Count a request. Raises QuotaExceeded, and then counts nothing."""

    def charge(self, tenant: str, tokens: int) -> None:
        """Tokens are known only afterwards. What goes over the quota is a debt, which later requests wait out."""


class _Bucket:
    level = 0.0
    _drained_at = -math.inf

    def wait(self, per_minute: int, now: float) -> float:
        """Drain it, and give the seconds until it has room for one more."""
        self.level = max(self.level - (now - self._drained_at) * per_minute / 60, 0)
        self._drained_at = now
        return max(self.level + 1 - per_minute, 0) * 60 / per_minute


class Buckets:
    """The `Quotas` of the process that keeps them. A new tenants file changes the limits, and keeps the levels."""

    def __init__(self, tenants: Tenants, clock: Callable[[], float] = time.monotonic) -> None:
        self._tenants, self._clock = tenants, clock
        self._requests: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        self._tokens: defaultdict[str, _Bucket] = defaultdict(_Bucket)

    async def take(self, tenant: str) -> None:
        terms, now = self._tenants.get(tenant), self._clock()
        quotas = (
            (self._requests, terms.requests_per_minute, "requests"),
            (self._tokens, terms.tokens_per_minute, "tokens"),
        )
        waits = [(buckets[tenant].wait(limit, now), limit, unit) for buckets, limit, unit in quotas if limit]
        wait, limit, unit = max(waits, default=(0, 0, ""))
        if seconds := math.ceil(wait):
            message = f"The tenant {tenant!r} is over its quota of {limit} {unit} a minute; try again in {seconds} s."
            raise QuotaExceeded(message, seconds)
        if terms.requests_per_minute:
            self._requests[tenant].level += 1

    def charge(self, tenant: str, tokens: int) -> None:
        if tenant in self._tenants and (limit := self._tenants.get(tenant).tokens_per_minute):
            self._tokens[tenant].wait(limit, self._clock())
            self._tokens[tenant].level += tokens
