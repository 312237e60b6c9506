"""One caller's crowd of small requests, beside another caller's one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import suppress

import pytest

from seqserve.api.pace import Pace
from seqserve.contracts.backend import LeaseRequest
from seqserve.contracts.messages import GenerateJob, Search
from seqserve.errors import Overloaded
from seqserve.inference.threads import Threads
from seqserve.scheduler.queue import Queue
from tests.serving.support import ENDLESS, SHORT, Faults
from tests.support.server import serve

FLOOD, OTHER = 1, 2


def queue_of(limit, callers):
    queue = Queue(limit, lambda: None, lambda job_ids: None)
    for number, caller in enumerate(callers):
        queue.put(queue.enter(LeaseRequest("model", caller=caller), None, None), [GenerateJob(number, [1], Search())])
    return queue


def test_another_callers_job_overtakes_a_crowd_and_is_marked():
    jobs = [task.job for task in iter(queue_of(1024, [FLOOD] * 100 + [OTHER]).take, None)]
    assert [job.id for job in jobs] == [100, *range(100)]
    assert [job.id for job in jobs if job.favoured] == [100]


@pytest.mark.parametrize("callers", [[FLOOD] * 20, [*range(20)], [FLOOD, OTHER] * 10], ids=["one", "many", "two"])
def test_without_a_crowd_jobs_go_in_order_and_a_full_queue_refuses_all(callers):
    queue = queue_of(20, callers)
    with pytest.raises(Overloaded):
        queue.enter(LeaseRequest("model", caller=FLOOD), None, None)
    assert [(task.job.id, task.job.favoured) for task in iter(queue.take, None)] == [(n, False) for n in range(20)]


def test_others_fill_a_crowded_queue_to_twice_its_limit_at_most():
    queue = queue_of(20, [FLOOD] * 20 + list(range(100, 120)))
    with pytest.raises(Overloaded):
        queue.enter(LeaseRequest("model", caller=OTHER), None, None)


def test_a_few_wide_requests_do_not_shut_out_many_callers():
    queue = queue_of(1024, range(100, 200))
    with pytest.raises(Overloaded):
        for _ in range(40):
            queue.enter(LeaseRequest("model", segments=32, caller=FLOOD), None, None)
    assert queue.enter(LeaseRequest("model", caller=OTHER), None, None).places == 1


def test_a_flood_that_waited_for_a_load_and_overfills_the_queue_shuts_nobody_out():
    queue = queue_of(1024, [])
    for _ in range(1024):
        queue.enter(LeaseRequest("model", segments=8, is_admitted=True, caller=FLOOD), None, None)
    assert queue.enter(LeaseRequest("model", caller=OTHER), None, None).places == 1


def test_two_floods_cannot_lengthen_a_queue_by_turns():
    queue = queue_of(1024, [FLOOD] * 1024)
    for caller in [OTHER, FLOOD] * 200:
        with suppress(Overloaded):
            queue.enter(LeaseRequest("model", segments=31, caller=caller), None, None)
    assert 2048 <= queue.depth < 2048 + 2 * 31


def test_a_crowd_starts_a_few_at_a_time_and_in_order_though_some_leave():
    async def run():
        pace, started = Pace(), []

        async def start(number, caller):
            await pace.wait(caller)
            started.append(number)

        tasks = [asyncio.create_task(start(*each)) for each in enumerate([FLOOD] * 100 + [OTHER])]
        await asyncio.sleep(0)
        for task in tasks[20:40]:
            task.cancel()
        await asyncio.wait(tasks)
        return started

    assert asyncio.run(run()) == [*range(8), 100, *range(8, 20), *range(40, 100)]


def test_a_crowd_leaves_threads_for_others():
    async def run():
        threads, may_go_on = Threads(), threading.Event()
        crowd = asyncio.gather(*(threads.run(FLOOD, False, lambda: may_go_on.wait(60)) for _ in range(20)))
        await asyncio.sleep(0)
        await threads.run(OTHER, False, may_go_on.set)
        return await crowd

    assert asyncio.run(run()) == [True] * 20


def test_a_caller_who_fills_the_queue_gets_429_and_another_is_served(small_store, tmp_path):
    faults, flags = Faults(tmp_path), ("--workers", "1", "--max-queue", "4")
    with serve(small_store, *flags, env=faults.env) as server, ThreadPoolExecutor(80) as threads:

        def post(body, **headers):
            return server.http.post("/v1/generate", json=body, headers=headers).status_code

        with faults.on("slow"):
            crowd = []
            while not any(each.done() for each in crowd):
                crowd.append(threads.submit(post, ENDLESS | {"num_beams": 16}))
                wait(crowd, 0.1)
            assert post(SHORT) == 429
            assert post(SHORT, **{"x-forwarded-for": "192.0.2.1"}) == 200
            assert not crowd[0].done()
        assert {each.result() for each in crowd} == {200, 429}


def test_a_caller_who_fills_the_wait_for_a_load_gets_429_and_another_is_served(small_store, tmp_path):
    faults, flags = Faults(tmp_path), ("--load", "on_demand", "--max-queue", "4")
    with serve(small_store, *flags, env=faults.env) as server, ThreadPoolExecutor(7) as threads:

        def post(**headers):
            return server.http.post("/v1/generate", json=SHORT, headers=headers).status_code

        with faults.on("hold"):
            crowd = [threads.submit(post) for _ in range(5)]
            assert next(as_completed(crowd)).result() == 429
            other = threads.submit(post, **{"x-forwarded-for": "192.0.2.1"})
            assert not wait([other], 0.5).done
        assert other.result() == 200
        assert sorted(each.result() for each in crowd) == [200] * 4 + [429]


def test_a_crowd_is_batched_apart_from_a_job_that_was_there_before_it():
    queue = queue_of(1024, [OTHER] + [FLOOD] * 5)
    first = queue.take()
    assert [first.job.bulk, queue.take().job.bulk] == [False, True]
    first.ticket.close()
    assert not queue.take().job.bulk
