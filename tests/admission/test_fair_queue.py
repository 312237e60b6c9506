"""Whose job is next: in a version's queue, while the version loads, and in both engines."""

import asyncio
from collections import Counter
from contextlib import suppress
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.contracts.backend import LeaseRequest
from seqserve.contracts.context import RequestContext
from seqserve.contracts.messages import GenerateJob, Report, Search
from seqserve.contracts.settings import Settings
from seqserve.errors import Overloaded
from seqserve.scheduler.dispatcher import Dispatcher
from seqserve.scheduler.queue import Queue
from seqserve.scheduler.waiters import Waiters
from tests.serving.test_sizing import idle_worker
from tests.support import static
from tests.support.checkpoints import exported
from tests.support.engine import engine

seeded = settings(derandomize=True, database=None, deadline=None)
priorities = st.sampled_from(["interactive", "batch"])
contexts = st.builds(RequestContext, st.sampled_from("abcdef"), st.sampled_from("123"), priorities)
requests = st.lists(st.tuples(contexts, st.integers(1, 30), st.sampled_from([1, 4, 16])), min_size=1, max_size=40)
_ids = iter(range(10**9))


def submit(queue, context, jobs=1, beams=1, segments=1):
    ticket = queue.enter(LeaseRequest("model", segments=segments, context=context), Mock(), Mock())
    ticket.submit([GenerateJob(next(_ids), [5], Search(num_beams=beams), context=context) for _ in range(jobs)])
    return ticket


def new_queue(limit=10**6):
    return Queue(limit, lambda: None, lambda job_ids: None)


def take(queue, count):
    return [queue.take(queue.ready.peek()) for _ in range(count) if queue.ready]


@seeded
@given(requests, st.integers(0, 50), priorities)
def test_with_k_tenants_waiting_a_newcomers_first_job_is_taken_within_k_turns(earlier, taken, priority):
    queue = new_queue()
    for request in earlier:
        submit(queue, *request)
    take(queue, taken)
    waiting = len({ticket.context.tenant for ticket in queue.ready})
    newcomer = submit(queue, RequestContext("new", "1", priority))
    assert newcomer in [each.ticket for each in take(queue, waiting + 1)]


@seeded
@given(st.lists(contexts, min_size=1, max_size=60), priorities)
def test_so_it_is_while_the_model_loads(earlier, priority):
    async def order():
        waiters, woken = Waiters(), []

        async def wait(context):
            await waiters.wait(context)
            woken.append(context.tenant)

        waiting = asyncio.gather(*map(wait, [*earlier, RequestContext("new", "1", priority)]))
        await asyncio.sleep(0)
        waiters.wake()
        await waiting
        return woken

    assert asyncio.run(order()).index("new") <= len({context.tenant for context in earlier})


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@settings(seeded, max_examples=10)
@given(st.lists(st.sampled_from("abcd"), min_size=80, max_size=120), priorities)
def test_so_it_is_in_an_engine(kind, earlier, priority):
    running = engine(exported("t5")) if kind == "dynamic" else static.engine(exported("t5"))
    for number, tenant in enumerate([*earlier, "new"]):
        running.add(GenerateJob(number, [5] * 60, Search(1), context=RequestContext(tenant, "1", priority)))
    started = []
    while running.busy:
        started += running.step().started
    assert started.index(len(earlier)) <= len(set(earlier))


def test_batch_jobs_leave_the_static_engine_a_slot_for_an_interactive_one():
    running, batch = static.engine(exported("t5")), RequestContext(priority="batch")
    for number in range(96):
        running.add(GenerateJob(number, [5], Search(50, 50), context=batch))
    assert not [answer for _ in range(10) for answer in running.step().answers]
    running.add(GenerateJob(96, [5], Search(2)))
    assert [answer.id for _ in range(6) for answer in running.step().answers] == [96]


def rows_by(field, queue, jobs):
    rows = Counter()
    for each in take(queue, jobs):
        rows[getattr(each.job.context, field)] += each.job.rows
    return rows


def test_tenants_share_rows_by_weight_however_many_clients_requests_or_beams_they_have():
    queue = new_queue()
    for client in range(20):
        submit(queue, RequestContext("many", str(client)), 500)
    submit(queue, RequestContext("wide"), 500, beams=16)
    submit(queue, RequestContext("double", weight=2), 5000)
    rows = rows_by("tenant", queue, 980)
    assert rows == pytest.approx({"many": 320, "wide": 320, "double": 640}, abs=16)


@pytest.mark.parametrize("batch", [RequestContext(priority="batch"), RequestContext("other", priority="batch")])
def test_batch_work_keeps_a_fifth_of_the_turns_beside_interactive_work(batch):
    queue = new_queue()
    submit(queue, batch, 500)
    for _ in range(500):
        submit(queue, RequestContext(priority="interactive"))
    assert rows_by("priority", queue, 100) == {"interactive": 80, "batch": 20}


def test_a_callers_requests_take_turns_and_lone_ones_keep_their_order():
    queue, context = new_queue(), RequestContext()
    tickets = [submit(queue, context, jobs) for jobs in (3, 1, 2, 1)]
    assert [tickets.index(each.ticket) for each in take(queue, 7)] == [0, 1, 2, 3, 0, 2, 0]
    assert queue.depth == 0


def test_a_document_takes_only_a_window_of_the_queue():
    queue = new_queue(1024)
    for _ in range(32):
        submit(queue, RequestContext(), 5000)
    with pytest.raises(Overloaded):
        submit(queue, RequestContext())


@seeded
@given(st.lists(st.tuples(contexts, st.integers(1, 40)), min_size=1, max_size=12))
def test_floods_that_fill_the_queue_are_refused_and_a_lone_request_is_not(floods):
    queue = new_queue(256)
    for context, segments in floods:
        with pytest.raises(Overloaded):
            for _ in range(257):
                submit(queue, context, segments, segments=segments)
    submit(queue, RequestContext("new"))
    submit(queue, RequestContext(floods[0][0].tenant, "another client"))


def test_many_clients_with_a_request_each_cannot_pass_the_limit():
    queue = new_queue(20)
    for client in range(100):
        with suppress(Overloaded):
            submit(queue, RequestContext(client=str(client)))
    assert queue.depth == 20


@pytest.mark.parametrize("priority", ["interactive", "batch"])
def test_a_full_worker_takes_a_newcomers_job_whatever_the_floods_hold(priority):
    async def dispatched():
        dispatcher = Dispatcher(Settings(), Mock(), Mock())
        dispatcher.add(worker := idle_worker(Report(16)))
        for client in [*"abc" * 100, "new"]:
            submit(dispatcher.queue, RequestContext(client=client, priority=None if client == "new" else priority))
            await asyncio.sleep(0)
        return [each.job.context.client for each in worker.jobs.values()]

    assert asyncio.run(dispatched())[16:] == ["new"]
