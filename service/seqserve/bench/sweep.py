"""One timed run at each load, with a progress bar."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import cycle
from time import monotonic
from urllib.parse import urlsplit

from rich.console import Console
from rich.progress import Progress

from seqserve.bench.grpc import GrpcClient
from seqserve.bench.http import HttpClient
from seqserve.bench.load import Call, Failure, Measurement, closed_loop, random_arrivals
from seqserve.bench.report import load_name
from seqserve.errors import InvalidRequest, Unavailable


def connect(url: str, api_key: str | None) -> HttpClient | GrpcClient:
    """The client for the URL's scheme."""
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise InvalidRequest("The API key has a character that a header cannot hold. Check --api-key.")
    try:
        parts = urlsplit(url)
        scheme = parts.scheme if parts.hostname and parts.port != 0 else None
    except ValueError:
        scheme = None
    if scheme in ("http", "https"):
        return HttpClient(url, api_key)
    if scheme in ("grpc", "grpcs"):
        return GrpcClient(url, api_key)
    raise InvalidRequest(f"{url!r} is not a server's URL, such as http://localhost:8000 or grpc://localhost:8001.")


async def sweep(
    calls: Sequence[Call], clients: Sequence[int], rates: Sequence[float], duration: float, timeout: float
) -> AsyncIterator[Measurement]:
    """Send the calls round and round, for `duration` seconds at each number of clients and then at each rate."""
    await _warm_up(calls[0], timeout)
    console = Console(stderr=True)
    progress = Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)

    def for_duration(name: str) -> Iterator[Call]:
        task = progress.add_task(name, total=duration)
        began = drawn = monotonic()
        for call in cycle(calls):
            now = monotonic()
            if now - drawn > 0.25:
                progress.update(task, completed=now - began, refresh=True)
                drawn = now
            if now - began > duration:
                progress.update(task, completed=duration, refresh=True)
                return
            yield call

    with progress:
        for count in clients:
            yield await closed_loop(for_duration(load_name(count, None)), count, timeout)
        for rate in rates:
            yield await random_arrivals(for_duration(load_name(None, rate)), rate, timeout, duration)


async def _warm_up(call: Call, timeout: float) -> None:
    """One request first, so that a wrong URL, key or option is one clear error rather than a table of failures."""
    try:
        await asyncio.wait_for(call(), timeout)
    except Failure as failure:
        raise Unavailable(str(failure)) from None
    except TimeoutError:
        raise Unavailable(f"The first request got no answer in {timeout:g} s. Raise --timeout.") from None
