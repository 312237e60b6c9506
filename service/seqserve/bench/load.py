"""The two kinds of load, a closed loop and random arrivals, and what a run of either measured."""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from time import perf_counter

# Sends one request, encoded beforehand, and gives its count of output tokens or raises `Failure`.
Call = Callable[[], Awaitable[int]]

_PAUSE_AFTER_FAILURE = 0.1  # seconds; a refused client must not spin on the cores that the server needs


class Failure(Exception):
    """A request that got no answer, or an error. Failures are counted by `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Measurement:
    """One run, from its first request to its last answer. Rates and latencies count successful requests only."""

    clients: int | None
    rate: float | None  # arrivals a second that were asked for
    seconds: float
    requests: int
    failures: dict[str, int]
    requests_per_second: float
    tokens_per_second: float
    p50_ms: float | None  # None if nothing succeeded
    p90_ms: float | None
    p99_ms: float | None


async def closed_loop(calls: Iterable[Call], clients: int, timeout: float = 120) -> Measurement:
    """Make all the calls from `clients` clients, each of which waits for its answer before it sends again."""
    run = _Run(timeout)
    waiting = iter(calls)

    async def client() -> None:
        for call in waiting:
            if not await run.record(call, perf_counter()):
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    await asyncio.gather(*(client() for _ in range(clients)))
    return run.measurement(clients=clients)


async def random_arrivals(
    calls: Iterable[Call], rate: float, timeout: float = 120, duration: float = math.inf
) -> Measurement:
    """Make the calls at Poisson times, `rate` a second, however slowly the server answers. The times are repeatable."""
    run = _Run(timeout)
    gaps = random.Random(0)
    due = perf_counter()
    end = due + duration
    async with asyncio.TaskGroup() as requests:
        for call in calls:
            await asyncio.sleep(due - perf_counter())
            # Timed from when it was due, so that a generator starved of CPU cannot hide the server's delay.
            requests.create_task(run.record(call, min(due, perf_counter())))
            due += gaps.expovariate(rate)
            if due > end:
                break
    return run.measurement(rate=rate)


class _Run:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._began = perf_counter()
        self._latencies: list[float] = []
        self._tokens = 0
        self._failures: Counter[str] = Counter()

    async def record(self, call: Call, since: float) -> bool:
        try:
            async with asyncio.timeout(self._timeout):
                tokens = await call()
        except (Failure, TimeoutError) as failure:
            self._failures[failure.code if isinstance(failure, Failure) else "timeout"] += 1
            return False
        self._latencies.append(perf_counter() - since)
        self._tokens += tokens
        return True

    def measurement(self, clients: int | None = None, rate: float | None = None) -> Measurement:
        seconds = perf_counter() - self._began
        ordered = sorted(self._latencies)

        def percentile(percent: int) -> float | None:
            return 1000 * ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None

        return Measurement(
            clients=clients,
            rate=rate,
            seconds=seconds,
            requests=len(ordered),
            failures=dict(self._failures),
            requests_per_second=len(ordered) / seconds,
            tokens_per_second=self._tokens / seconds,
            p50_ms=percentile(50),
            p90_ms=percentile(90),
            p99_ms=percentile(99),
        )
