"""The requests that wait for a model to load. They have the limit and the fair order of its queue."""

import asyncio

from seqserve.admission.fair_queue import FairQueue
from seqserve.admission.shares import Shares
from seqserve.contracts.context import RequestContext
from seqserve.errors import Overloaded


class Waiters:
    def __init__(self) -> None:
        self._places = Shares()
        self._waiting = FairQueue[asyncio.Future[None]]()

    def require_room(self, context: RequestContext, limit: int) -> None:
        if not self._places.has_room(context, 1, limit):
            raise Overloaded(f"{self._places.total} requests wait for the model to load; try again in a moment.")

    async def wait(self, context: RequestContext) -> None:
        """Until the next `wake`."""
        self._waiting.add(turn := asyncio.get_running_loop().create_future(), context)
        self._places.add(context, 1)
        try:
            await turn
        finally:
            self._waiting.remove(turn)
            self._places.add(context, -1)

    def wake(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.pop()).cancelled():
                turn.set_result(None)
