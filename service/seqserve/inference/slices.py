"""Long work in short slices, so that it ends when its caller leaves and other requests' work gets its turn."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from seqserve.inference.call import Call

T = TypeVar("T")

_SLICE_S = 0.02


async def advance(call: Call, items: Iterator[T]) -> tuple[list[T], bool]:
    """The next of some items that are each a little work, and whether they were the last."""
    return await call.compute(_slice, items)


async def collect(call: Call, items: Iterable[T]) -> list[T]:
    if call.is_inline:
        return list(items)
    found: list[T] = []
    rest, is_done = iter(items), False
    while not is_done:
        more, is_done = await advance(call, rest)
        found += more
    return found


def _slice(items: Iterator[T]) -> tuple[list[T], bool]:
    found, end = [], time.monotonic() + _SLICE_S
    for item in items:
        found.append(item)
        if time.monotonic() > end:
            return found, False
    return found, True
