"""The queue's limit and a worker's backlog follow what the worker says that it holds."""

import asyncio
from unittest.mock import Mock

import pytest

from seqserve.contracts.backend import LeaseRequest
from seqserve.contracts.messages import GenerateJob, Report, Search
from seqserve.contracts.settings import Settings
from seqserve.scheduler.dispatcher import Dispatcher


def idle_worker(report):
    worker = Mock(last=report, tasks={}, unstarted={}, busy_since=None, closed=asyncio.Event())
    worker.rows = worker.extra_rows = worker.favoured_rows = worker.backlog = 0
    worker.leaving = worker.reserved = worker.abandoned = False
    return worker


@pytest.mark.parametrize(
    ("report", "settings", "given", "limit"),
    [
        (Report(64), {}, 32, 1024),
        (Report(3072, backlog=65536), {}, 1024, 6144),
        (Report(3072, backlog=65536), {"max_queue": 1024}, 1024, 1024),
    ],
)
def test_a_worker_is_given_the_backlog_that_it_asks_for(report, settings, given, limit):
    async def dispatched():
        dispatcher = Dispatcher(Settings(**settings), Mock(), Mock())
        dispatcher.add(worker := idle_worker(report))
        ticket = dispatcher.queue.enter(LeaseRequest("model"), Mock(), Mock())
        ticket.submit([GenerateJob(number, [5] * 64, Search()) for number in range(2000)])
        await asyncio.sleep(0)
        return len(worker.tasks), dispatcher.queue.limit

    assert asyncio.run(dispatched()) == (given, limit)


@pytest.mark.parametrize("callers", [[1] * 200, [1] * 30], ids=["flood", "crowd"])
def test_a_full_worker_takes_another_callers_job_whatever_one_caller_holds(callers):
    async def dispatched():
        dispatcher = Dispatcher(Settings(), Mock(), Mock())
        dispatcher.add(worker := idle_worker(Report(16)))
        for number, caller in enumerate([*callers, 2]):
            ticket = dispatcher.queue.enter(LeaseRequest("model", caller=caller), Mock(), Mock())
            ticket.submit([GenerateJob(number, [5], Search())])
            await asyncio.sleep(0)
        return list(worker.tasks)

    *first, last = asyncio.run(dispatched())
    assert last == len(callers)
    assert first == list(range(len(first))) and 16 <= len(first) <= 24


def test_a_request_that_needs_no_worker_gives_up_its_place():
    queue = Dispatcher(Settings(), Mock(), Mock()).queue
    ticket = queue.enter(LeaseRequest("model"), Mock(), Mock())
    assert queue.depth == 1
    ticket.submit([])
    assert queue.depth == 0
