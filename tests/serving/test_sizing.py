"""The queue's limit and a worker's backlog follow what the worker says that it holds."""

import asyncio
from unittest.mock import Mock

import pytest

from seqserve.contracts.backend import LeaseRequest
from seqserve.contracts.messages import GenerateJob, Report, Search
from seqserve.contracts.settings import Settings
from seqserve.scheduler.dispatcher import Dispatcher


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
        worker = Mock(last=report, tasks={}, unstarted={}, rows=0, extra_rows=0, backlog=0, busy_since=None)
        worker.leaving = worker.reserved = worker.abandoned = False
        worker.closed = asyncio.Event()
        dispatcher = Dispatcher(Settings(**settings), Mock(), Mock())
        dispatcher.add(worker)
        ticket = dispatcher.queue.enter(LeaseRequest("model"), Mock(), Mock())
        ticket.submit([GenerateJob(number, [5] * 64, Search()) for number in range(2000)])
        await asyncio.sleep(0)
        return len(worker.tasks), dispatcher.queue.limit

    assert asyncio.run(dispatched()) == (given, limit)
