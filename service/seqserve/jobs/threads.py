"""The threads of the jobs' disk work, apart from those of requests, which a slow volume must not hold up."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_short, _long = ThreadPoolExecutor(4, "jobs"), ThreadPoolExecutor(2, "jobs-long")


def short(function: Callable[[*Arguments], T], *arguments: *Arguments) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_short, function, *arguments)


def long(function: Callable[[*Arguments], T], *arguments: *Arguments) -> asyncio.Future[T]:
    """For a pass over all of a job's rows, behind which no question about a job should wait."""
    return asyncio.get_running_loop().run_in_executor(_long, function, *arguments)
