"""The threads of a front end's CPU work, which callers get in fair turns."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from seqserve.admission.fair_semaphore import FairSemaphore
from seqserve.contracts import cancellation
from seqserve.contracts.context import RequestContext

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# For each priority. More than two only help work that releases the GIL, such as decoding sound.
THREADS = min(max((os.cpu_count() or 1) // 4, 2), 8)


class Executor:
    """Each priority has its own threads, since work that has begun cannot be interrupted."""

    def __init__(self) -> None:
        self.memory_intensive = FairSemaphore(1)  # for work that takes many times its input's size, over many slices
        self._interactive, self._batch = FairSemaphore(THREADS), FairSemaphore(THREADS)
        self._threads = ThreadPoolExecutor(2 * THREADS, "executor")

    async def run(
        self, context: RequestContext, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """If this is cancelled, the function ends at its next `cancellation.checkpoint`."""
        turns = self._batch if context.is_batch else self._interactive

        def free_thread(ended: asyncio.Future[Result]) -> None:
            turns.release()
            if not ended.cancelled():
                ended.exception()  # which nobody may be left to hear of

        await turns.acquire(context)
        loop, cancelled = asyncio.get_running_loop(), threading.Event()
        work = loop.run_in_executor(self._threads, cancellation.run, cancelled, lambda: function(*arguments))
        work.add_done_callback(free_thread)
        try:
            return await asyncio.shield(work)
        finally:
            cancelled.set()
            del (
                work
            )  # its exception refers to this frame, and the cycle would keep the callers' data until a collection
