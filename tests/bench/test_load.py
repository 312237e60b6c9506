"""The load generator's arithmetic and pacing, on a loop whose clock is simulated."""

import asyncio
import selectors
import statistics
from itertools import pairwise

import pytest

from seqserve.bench import load
from seqserve.bench.load import Failure, closed_loop, random_arrivals


class Clock(selectors.DefaultSelector):
    """Moves time on instead of waiting."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


@pytest.fixture
def run(monkeypatch):
    clock = Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    monkeypatch.setattr(load, "perf_counter", loop.time)
    yield loop.run_until_complete
    loop.close()


def taking(seconds, tokens=0, failure=None, starts=None):
    async def call():
        if starts is not None:
            starts.append(asyncio.get_running_loop().time())
        await asyncio.sleep(seconds)
        if failure:
            raise Failure(failure, "no")
        return tokens

    return call


def test_a_closed_loop_keeps_as_many_requests_in_flight_as_it_has_clients(run):
    result = run(closed_loop([taking(0.5, tokens=7)] * 40, clients=4))
    assert (result.requests, result.seconds) == (40, 5)
    assert (result.requests_per_second, result.tokens_per_second, result.p99_ms) == (8, 56, 500)


def test_percentiles_are_by_nearest_rank(run):
    result = run(closed_loop([taking(ms / 1000) for ms in range(200, 0, -1)], clients=1))
    assert (result.p50_ms, result.p90_ms, result.p99_ms) == pytest.approx((100, 180, 198))


def test_failures_are_counted_by_kind_and_kept_out_of_the_figures(run):
    calls = [taking(1), taking(0, failure="overloaded"), taking(0, failure="overloaded"), taking(99)]
    result = run(closed_loop(calls, clients=4, timeout=2))
    assert (result.requests, result.failures, result.p50_ms) == (1, {"overloaded": 2, "timeout": 1}, 1000)


def test_a_run_with_no_answer_has_no_latency(run):
    result = run(closed_loop([taking(0, failure="internal")], clients=1))
    assert (result.requests_per_second, result.p50_ms) == (0, None)


def test_random_arrivals_are_poisson_however_slow_the_server(run):
    starts = []
    result = run(random_arrivals([taking(30, starts=starts)] * 4000, rate=50))
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert statistics.mean(gaps) == pytest.approx(1 / 50, rel=0.05)
    assert statistics.stdev(gaps) == pytest.approx(1 / 50, rel=0.1)  # as for any exponential distribution
    assert result.p99_ms == pytest.approx(30_000)


def test_a_slow_rate_does_not_outlast_the_duration(run):
    result = run(random_arrivals([taking(1)] * 9, rate=1e-6, duration=10))
    assert (result.requests, result.seconds) == (1, 1)
