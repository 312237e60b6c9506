"""Where the work on a body is done, so that a large one holds up nobody else."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from seqserve.contracts import cancellation
from seqserve.contracts.cancellation import checkpoint as checkpoint

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LARGE = 32 << 10  # bytes from which work goes to a thread

# Parsing takes up to twenty times a body's size. One thread for each order of size bounds that memory, and keeps a
# body from waiting for far larger ones.
_LANES = [(size, ThreadPoolExecutor(1, "bodies")) for size in (4 << 20, 256 << 10, LARGE)]


async def run(
    size: int, function: Callable[Arguments, Result], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Result:
    """Call a function whose work grows with `size` bytes. If its caller leaves, it ends at its next `checkpoint`."""
    if size <= LARGE:
        return function(*arguments, **keywords)
    lane = next(lane for least, lane in _LANES if size > least)
    return await cancellation.start(lane, partial(function, *arguments, **keywords))
