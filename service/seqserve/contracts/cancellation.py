"""How long work in a thread learns that nobody waits for it any more."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class _Current(threading.local):
    cancelled: threading.Event | None = None


_current = _Current()


def run(cancelled: threading.Event, function: Callable[[], Result]) -> Result:
    """Call a function that ends at its first `checkpoint` after `cancelled` is set."""
    _current.cancelled = cancelled
    try:
        return function()
    finally:
        _current.cancelled = None


def checkpoint() -> None:
    if _current.cancelled and _current.cancelled.is_set():
        raise asyncio.CancelledError
