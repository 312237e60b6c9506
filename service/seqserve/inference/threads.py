"""The threads on which requests are prepared. No caller may take them all."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from seqserve.contracts import abandoning

Result = TypeVar("Result")

_A_CALLER = 2  # threads

_threads, _long_thread = ThreadPoolExecutor(4, "prepare"), ThreadPoolExecutor(1, "prepare")


class Threads:
    def __init__(self) -> None:
        self._shares = WeakValueDictionary[tuple[int, bool], asyncio.Semaphore]()

    async def run(self, caller: int, is_long: bool, function: Callable[[], Result]) -> Result:
        """Long work has one thread of its own, so that no other queues behind it."""
        async with self._shares.setdefault((caller, is_long), asyncio.Semaphore(_A_CALLER)):
            return await abandoning.start(_long_thread if is_long else _threads, function)
