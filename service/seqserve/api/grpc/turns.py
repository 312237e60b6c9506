"""gRPC has one size limit for all methods and tells a message's size only once it holds it, so reads take turns."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial


class Turn:
    """It ends by itself after `patience` seconds, unless it is kept."""

    def __init__(self, patience: float, pass_on: Callable[[bool], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._long_from = self._loop.time() + patience / 10
        self._pass_on: Callable[[bool], None] | None = pass_on
        self._timer = self._loop.call_later(patience, self.end)

    def keep(self) -> None:
        self._timer.cancel()

    def end(self) -> None:
        self._timer.cancel()
        if pass_on := self._pass_on:
            self._pass_on = None
            pass_on(self._loop.time() > self._long_from)


class Turns:
    """Locks, by name."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}

    async def take(self, name: Hashable, patience: float) -> Turn:
        if name in self._lines:
            self._lines[name].append(turn := asyncio.get_running_loop().create_future())
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._pass(name, False)
                raise
        else:
            self._lines[name] = deque()
        return Turn(patience, partial(self._pass, name))

    def _pass(self, name: Hashable, was_long: bool) -> None:
        """After a long turn the newest is next, so that a small call does not wait behind a whole flood."""
        line = self._lines[name]
        while line:
            if not (turn := line.pop() if was_long else line.popleft()).cancelled():
                turn.set_result(None)
                return
        del self._lines[name]
