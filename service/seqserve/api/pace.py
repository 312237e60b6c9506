"""A caller's requests start a few in each turn of the event loop, so that others' never wait behind a whole flood."""

import asyncio
from collections import Counter, deque

_A_TURN = 8  # requests of one caller


class Pace:
    def __init__(self) -> None:
        self._started = Counter[int]()  # in this turn, by caller
        self._lines: dict[int, deque[asyncio.Future[None]]] = {}

    async def wait(self, caller: int) -> None:
        loop = asyncio.get_running_loop()
        if not self._started:
            loop.call_soon(self._next_turn)
        if self._started[caller] < _A_TURN:
            self._started[caller] += 1
        else:
            self._lines.setdefault(caller, deque()).append(start := loop.create_future())
            await start

    def _next_turn(self) -> None:
        self._started.clear()
        for caller, line in list(self._lines.items()):
            while line and self._started[caller] < _A_TURN:
                if not (start := line.popleft()).cancelled():
                    start.set_result(None)
                    self._started[caller] += 1
            if not line:
                del self._lines[caller]
        if self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)
