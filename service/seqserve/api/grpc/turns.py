"""gRPC has one size limit for all methods and tells a message's size only once it holds it, so reads take turns."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager


class Turns:
    """Locks, by name."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def take(self, name: Hashable, patience: float) -> AsyncIterator[Callable[[], None]]:
        """It passes on after `patience` seconds, unless the function that it gives has been called by then."""
        loop = asyncio.get_running_loop()
        if name in self._lines:
            self._lines[name].append(turn := loop.create_future())
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._pass(name, False)
                raise
        else:
            self._lines[name] = deque()
        began, has_turn = loop.time(), True

        def end() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._pass(name, loop.time() - began > patience / 10)

        timer = loop.call_later(patience, end)
        try:
            yield timer.cancel
        finally:
            timer.cancel()
            end()

    def _pass(self, name: Hashable, was_long: bool) -> None:
        """After a long turn the newest is next, so that a small call does not wait behind a whole flood."""
        line = self._lines[name]
        while line:
            if not (turn := line.pop() if was_long else line.popleft()).cancelled():
                turn.set_result(None)
                return
        del self._lines[name]
