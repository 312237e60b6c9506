"""What each caller holds of a queue, so that one caller's crowd of requests does not keep the others out."""

from collections import Counter

_FEW, _FLOOD = 2, 32  # requests


class Shares:
    """Where there is only one caller, as behind a balancer that names none, nobody is favoured."""

    def __init__(self) -> None:
        self._requests = Counter[int]()
        self._places = Counter[int]()
        self._early = Counter[int]()  # requests that were not favoured when they came
        self._total = self._total_early = 0  # requests
        self._largest = 0  # the caller with the most requests, as of the others' last change
        self._widest = 0  # the same for places

    @property
    def _has_crowd(self) -> bool:
        return self._requests[self._largest] > max(self._total // 2, _FEW)

    def add(self, caller: int, requests: int = 0, places: int = 0, early: int = 0) -> None:
        """Each may be negative."""
        self._total += requests
        self._total_early += early
        self._requests[caller] += requests
        self._early[caller] += early
        self._places[caller] += places
        if self._requests[caller] > self._requests[self._largest]:
            self._largest = caller
        if self._places[caller] > self._places[self._widest]:
            self._widest = caller
        if not self._requests[caller]:
            del self._requests[caller], self._places[caller], self._early[caller]

    def is_favoured(self, caller: int) -> bool:
        """Whether another caller has most of the requests, and more than a few."""
        return caller != self._largest and self._has_crowd

    def is_flooding(self, caller: int) -> bool:
        return self._requests[caller] > _FLOOD

    def would_swamp(self, caller: int) -> bool:
        """Whether this caller is that one, and would join the batch of another's request that came before its crowd."""
        return caller == self._largest and self._has_crowd and self._total_early > self._early[caller]

    def has_room(self, caller: int, depth: int, limit: int) -> bool:
        """The places of a caller whose many requests hold most of them do not count against the others."""
        taken = self._places[self._widest]
        is_crowded_out = caller != self._widest and self._requests[self._widest] > _FEW and 2 * taken > depth
        return depth - taken * is_crowded_out < limit
