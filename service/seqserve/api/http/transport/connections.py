"""The limit on open connections."""

from typing import Protocol


class Evictable(Protocol):
    def evict(self) -> None: ...


class Connections:
    """A connection is idle unless it has an admitted request. At the limit, the one that has been idle longest goes."""

    def __init__(self, limit: int) -> None:
        self.idle: dict[Evictable, None] = {}  # the longest first
        self._limit, self._open = limit, 0

    def opened(self, connection: Evictable) -> None:
        self.idle[connection] = None
        self._open += 1
        if self._open > self._limit:
            del self.idle[oldest := next(iter(self.idle))]
            oldest.evict()

    def closed(self, connection: Evictable) -> None:
        self.idle.pop(connection, None)
        self._open -= 1
