"""The queue's limit and a worker's backlog follow what the worker says that it holds."""

import asyncio
from unittest.mock import Mock

import pytest

from seqserve.contracts.backend import LeaseRequest
from seqserve.contracts.context import RequestContext
from seqserve.contracts.messages import GenerateJob, Report, Search
from seqserve.contracts.settings import Settings
from seqserve.scheduler.dispatcher import Dispatcher


def idle_worker(report):
    worker = Mock(last=report, jobs={}, unstarted={}, busy_since=None, closed=asyncio.Event())
    worker.rows = worker.backlog = 0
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
        batch = RequestContext(priority="batch")
        ticket.submit([GenerateJob(number, [5] * 64, Search(), context=batch) for number in range(2000)])
        await asyncio.sleep(0)
        return len(worker.jobs), dispatcher.queue.limit

    assert asyncio.run(dispatched()) == (given, limit)


def test_a_request_that_needs_no_worker_gives_up_its_place():
    queue = Dispatcher(Settings(), Mock(), Mock()).queue
    ticket = queue.enter(LeaseRequest("model"), Mock(), Mock())
    assert queue.depth == 1
    ticket.submit([])
    assert queue.depth == 0
