"""What each caller holds of a queue, so that one caller's crowd of requests does not keep the others out."""

from collections import Counter

_FEW = 2  # requests


class Shares:
    """Where there is only one caller, as behind a balancer that names none, nobody is favoured."""

    def __init__(self) -> None:
        self._requests = Counter[int]()
        self._places = Counter[int]()
        self._total = 0  # requests
        self._largest = 0  # the caller with the most requests, as of the others' last change

    def add(self, caller: int, requests: int = 0, places: int = 0) -> None:
        """Either may be negative."""
        self._total += requests
        self._requests[caller] += requests
        self._places[caller] += places
        if self._requests[caller] > self._requests[self._largest]:
            self._largest = caller
        if not self._requests[caller]:
            del self._requests[caller], self._places[caller]

    def is_favoured(self, caller: int) -> bool:
        """Whether another caller has most of the requests, and more than a few."""
        return caller != self._largest and self._requests[self._largest] > max(self._total // 2, _FEW)

    def is_crowded_out(self, caller: int, depth: int) -> bool:
        """Whether that caller has most of the places too."""
        return self.is_favoured(caller) and 2 * self._places[self._largest] > depth
