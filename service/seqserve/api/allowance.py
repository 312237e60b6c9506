"""The memory that the bodies and messages of all unanswered requests may hold together."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from seqserve.api.callers import ORDERS, SMALL, Lanes
from seqserve.api.pace import Pace
from seqserve.errors import Overloaded
from seqserve.telemetry import system

_LANES_IN_ALL = 256
_WORTH_TRIMMING, _TRIM_DELAY = 64 << 10, 2  # bytes of a body, and seconds after its end
_A_FLOOD = 256  # small requests leave as much behind, if they come at once
_FULL = "The server holds as many request bodies as it may; try again shortly."


class Allowance:
    """A request that is alone always fits.

    Callers who have shown no key yet have an eighth as much, apart, so that they take nothing from those who have.
    """

    def __init__(self, size: int) -> None:
        self.lanes = Lanes(max(size // _LANES_IN_ALL, ORDERS[-1]))
        self.pace = Pace()
        self._free = size
        self._is_trim_due = False
        self._ended = 0  # requests since the last trim
        self._held: dict[object, int] = {}
        self._free_for_strangers = size // 8
        self._strangers: dict[asyncio.Timeout, int] = {}  # the oldest first

    def hold(self, holder: object, size: int) -> None:
        """Set what `holder` holds. Raises Overloaded."""
        if size > SMALL:
            self._free += self._held.pop(holder, 0)
            if size > self._free and self._held:
                raise Overloaded(_FULL)
            self._free -= size
            self._held[holder] = size

    def release(self, holder: object) -> None:
        self._free += (size := self._held.pop(holder, 0))
        self.lanes.leave(holder)
        self._ended += 1
        if (size > _WORTH_TRIMMING or self._ended > _A_FLOOD) and not self._is_trim_due:
            self._is_trim_due = True
            asyncio.get_running_loop().call_later(_TRIM_DELAY, self._trim)

    def _trim(self) -> None:
        """Or the server would stay as large as its heaviest moment."""
        self._is_trim_due, self._ended = False, 0
        asyncio.get_running_loop().run_in_executor(None, system.trim_heap)

    @asynccontextmanager
    async def for_stranger(self) -> AsyncIterator[Callable[[int], None]]:
        """Gives the function that sets what the block holds.

        Room is made by ending the oldest other block with Overloaded, so slow senders cannot keep quick ones out.
        """

        def hold(size: int) -> None:
            if size > SMALL:
                self._free_for_strangers += self._strangers.get(block, 0) - size
                self._strangers[block] = size
                while self._free_for_strangers < 0 and len(self._strangers) > 1:
                    oldest = next(other for other in self._strangers if other is not block)
                    self._free_for_strangers += self._strangers.pop(oldest)
                    if not oldest.expired():
                        oldest.reschedule(0)

        try:
            async with asyncio.timeout(None) as block:
                try:
                    yield hold
                finally:
                    self._free_for_strangers += self._strangers.pop(block, 0)
        except TimeoutError:
            raise Overloaded(f"{_FULL} A key in the Authorization header gets more room.") from None
