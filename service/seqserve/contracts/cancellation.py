"""How long work in a thread learns that nobody waits for it any more."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

Result = TypeVar("Result")

_current = threading.local()


def start(threads: Executor, function: Callable[[], Result]) -> asyncio.Future[Result]:
    """If the future is cancelled, the function ends at its next `checkpoint`."""
    abandoned = threading.Event()

    def call() -> Result:
        _current.abandoned = abandoned
        return function()

    future = asyncio.wrap_future(threads.submit(call))
    future.add_done_callback(lambda _: abandoned.set())
    return future


def checkpoint() -> None:
    if (abandoned := getattr(_current, "abandoned", None)) and abandoned.is_set():
        raise asyncio.CancelledError
