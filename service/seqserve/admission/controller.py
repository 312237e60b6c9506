"""Admission control for both transports: which requests are in flight, and how much memory their bodies take.

A caller over its own allowance waits, unread. When the server as a whole is full, those over an equal share get 429.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable

from seqserve.admission.fair_semaphore import FairSemaphore
from seqserve.admission.shares import Shares
from seqserve.contracts.context import RequestContext
from seqserve.contracts.settings import Settings
from seqserve.errors import Overloaded

SMALL_BODY_BYTES = 4 << 10  # never counted: a connection costs more, and a sentence must always get through
_MIN_ALLOWANCE_BYTES = 4 << 20
_ALLOWANCES = 256  # in --max-held-bytes
_STARTS_PER_TURN = 32  # of the event loop, which therefore stays short however many requests arrive at once


class Controller:
    def __init__(self, settings: Settings) -> None:
        self.max_requests = max(settings.max_connections // 2, 1)  # so a full server has idle connections to close
        self.max_bytes = settings.max_held_bytes
        self.allowance = max(self.max_bytes // _ALLOWANCES, _MIN_ALLOWANCE_BYTES)  # of each caller
        self.requests, self.bytes = Shares(), Shares()
        self.lines: dict[Hashable, _Line] = {}
        self._starts = FairSemaphore(_STARTS_PER_TURN)
        self._started = 0  # in this turn of the loop

    async def admit(self, context: RequestContext) -> "Permit":
        """Wait for the request's turn to start. Raises Overloaded."""
        await self._starts.acquire(context)
        if not self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._started += 1
        if not self.requests.has_room(context, 1, self.max_requests):
            raise Overloaded(f"The server has {self.requests.total} requests in flight; try again shortly.")
        return Permit(self, context, requests=1)

    def _next_turn(self) -> None:
        started, self._started = self._started, 0
        for _ in range(started):
            self._starts.release()


class Permit:
    """What one request holds, until `release`."""

    _bytes = _cost = 0
    _line: "_Line | None" = None

    def __init__(self, controller: Controller, context: RequestContext, requests: int = 0, line: Hashable = "") -> None:
        """A caller has a separate allowance for each `line`."""
        self._controller, self._context, self._requests, self._name = controller, context, requests, line
        controller.requests.add(context, requests)

    def hold(self, size: int) -> None:
        """Count `size` bytes as in memory, in place of what it held before. Raises Overloaded."""
        if size > SMALL_BODY_BYTES or self._bytes:
            # Shared among tenants alone, since anyone can invent clients, and each would get a share of its own.
            held, tenant = self._controller.bytes, RequestContext(self._context.tenant)
            held.add(tenant, -self._bytes)
            self._bytes = 0
            if size > SMALL_BODY_BYTES:
                if not held.has_room(tenant, size, self._controller.max_bytes):
                    raise Overloaded("The server holds as many request bodies as it may; try again shortly.")
                held.add(tenant, size)
                self._bytes = size

    async def reserve(self, cost: int) -> None:
        """Wait until `cost` bytes fit the caller's allowance. It may ask again for more."""
        if cost <= SMALL_BODY_BYTES or cost <= self._cost:
            return
        if not (line := self._line):
            lines, key = self._controller.lines, (self._context.tenant, self._context.client, self._name)
            self._line = line = lines.get(key) or lines.setdefault(key, _Line(key, self._controller.allowance))
        self._cost = cost
        if turn := line.enter(self, cost):
            await turn

    def release(self) -> None:
        """It may be called again."""
        self._controller.requests.add(self._context, -self._requests)
        self._requests = self._cost = 0
        if self._bytes:
            self.hold(0)
        if line := self._line:
            self._line = None
            if line.leave(self):
                del self._controller.lines[line.key]


class _Line:
    """A caller's allowance: as many requests as fit, and one more of any size. One that fits need not wait its turn."""

    def __init__(self, key: Hashable, allowance: int) -> None:
        self.key, self._free = key, allowance
        self._fitting: dict[Permit, int] = {}
        self._oversize: Permit | None = None
        self._waiting: OrderedDict[Permit, tuple[int, asyncio.Future[None]]] = OrderedDict()

    def enter(self, permit: Permit, cost: int) -> asyncio.Future[None] | None:
        """What to wait for, if anything. A request that has grown keeps its place before those that wait."""
        has_grown = permit in self._fitting
        self._free += self._fitting.pop(permit, 0)
        if self._oversize is permit or self._take(permit, cost):
            return None
        self._waiting[permit] = cost, (turn := asyncio.get_running_loop().create_future())
        self._waiting.move_to_end(permit, last=not has_grown)
        return turn

    def leave(self, permit: Permit) -> bool:
        """Whether it was the last."""
        self._free += self._fitting.pop(permit, 0)
        self._waiting.pop(permit, None)
        if self._oversize is permit:
            self._oversize = None
        while self._waiting:
            first, (cost, turn) = next(iter(self._waiting.items()))
            if not self._take(first, cost):
                break
            del self._waiting[first]
            if not turn.cancelled():
                turn.set_result(None)
        return not (self._fitting or self._oversize)

    def _take(self, permit: Permit, cost: int) -> bool:
        if cost <= self._free:
            self._free -= cost
            self._fitting[permit] = cost
        elif self._oversize is None:
            self._oversize = permit
        else:
            return False
        return True
