"""A semaphore for the event loop, apart from the queue so that workers need not import asyncio."""

import asyncio

from seqserve.admission.fair_queue import FairQueue
from seqserve.contracts.context import RequestContext


class FairSemaphore:
    """Those who wait get their turns as in a `FairQueue`."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._waiting = FairQueue[asyncio.Future[None]]()

    async def acquire(self, context: RequestContext) -> None:
        if self._free:
            self._free -= 1
            return
        self._waiting.add(turn := asyncio.get_running_loop().create_future(), context)
        try:
            await turn
        except asyncio.CancelledError:
            self._waiting.remove(turn)
            if not turn.cancelled():  # its turn came at the same moment
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.pop()).cancelled():
                return turn.set_result(None)
        self._free += 1
        return None
