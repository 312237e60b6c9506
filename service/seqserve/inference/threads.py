"""The threads on which requests are prepared. No caller may take them all."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from seqserve.contracts import cancellation

Result = TypeVar("Result")

_LONG_THREADS = max((os.cpu_count() or 1) // 2, 1)  # decoding sound releases the GIL
_A_CALLER = max(_LONG_THREADS, 2)  # threads

_threads, _long_threads = ThreadPoolExecutor(2 * _A_CALLER, "prepare"), ThreadPoolExecutor(_LONG_THREADS, "prepare")


class Threads:
    def __init__(self) -> None:
        self._shares = WeakValueDictionary[tuple[int, bool], asyncio.Semaphore]()

    async def run(self, caller: int, is_long: bool, function: Callable[[], Result]) -> Result:
        """Long work has threads of its own, so that no other queues behind it."""
        async with self._shares.setdefault((caller, is_long), asyncio.Semaphore(_A_CALLER)):
            return await cancellation.start(_long_threads if is_long else _threads, function)
