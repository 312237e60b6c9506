"""Which requests are let in, and who gets the threads."""

import asyncio
import threading

import pytest

from seqserve.admission.controller import Controller
from seqserve.admission.executor import THREADS, Executor
from seqserve.admission.tenants import Tenants, client_address
from seqserve.contracts.context import RequestContext
from seqserve.contracts.settings import Settings
from seqserve.errors import Overloaded
from seqserve.formats import FORMATS, Options

MIB = 1 << 20
FLOOD, OTHER = RequestContext("flood"), RequestContext("other")


def test_each_key_is_a_tenant_whose_name_does_not_show_it():
    tenants = Tenants(Settings(api_keys=["secret1", "secret2"]))
    first, again, second = (tenants.authenticate("api", key, "here") for key in ("secret1", "secret1", "secret2"))
    assert first == again and first.tenant != second.tenant
    assert "secret" not in repr(first)


def test_with_no_keys_a_client_is_an_address_and_whatever_key_it_sends():
    assert client_address("192.0.2.1, 192.0.2.9", "192.0.2.8") == client_address(None, "192.0.2.1")
    found = {Tenants(Settings()).authenticate("api", key, address) for key in (None, "a") for address in "xy"}
    assert (len(found), len({each.tenant for each in found})) == (4, 1)


def test_a_caller_runs_what_fits_its_allowance_and_one_more():
    async def run():
        controller = Controller(Settings())
        permits = {name: await controller.admit(FLOOD) for name in "abcde"}
        sizes = {"a": 3, "b": 30, "c": 2, "d": 1, "e": 30}
        reserving = {name: asyncio.create_task(permits[name].reserve(size * MIB)) for name, size in sizes.items()}
        await asyncio.wait_for((await controller.admit(OTHER)).reserve(30 * MIB), 10)
        seen = []
        for leaving in "dab":
            await asyncio.sleep(0)
            seen.append("".join(name for name, task in reserving.items() if task.done()))
            permits[leaving].release()
        await asyncio.wait_for(reserving["e"], 10)
        return seen

    assert asyncio.run(run()) == ["abd", "abd", "abcd"]


def test_a_full_server_refuses_those_over_their_share():
    async def run():
        controller = Controller(Settings(max_connections=8, max_held_bytes=8 * MIB))
        permits = [await controller.admit(FLOOD) for _ in range(4)]
        permits[0].hold(8 * MIB)
        with pytest.raises(Overloaded):
            await controller.admit(FLOOD)
        with pytest.raises(Overloaded):
            permits[1].hold(MIB)
        permits.append(await controller.admit(OTHER))
        permits[-1].hold(MIB)
        for permit in permits:
            permit.release()
        return controller.requests.total, controller.bytes.total

    assert asyncio.run(run()) == (0, 0)


def test_a_request_starts_before_most_of_a_burst_that_came_first_though_some_of_that_leave():
    async def run():
        controller, started = Controller(Settings()), []

        async def start(number, context):
            await controller.admit(context)
            started.append(number)

        tasks = [asyncio.create_task(start(*each)) for each in enumerate([FLOOD] * 1000 + [OTHER])]
        await asyncio.sleep(0)
        for task in tasks[500:600]:
            task.cancel()
        await asyncio.wait(tasks)
        return started

    started = asyncio.run(run())
    assert started.index(1000) < 100
    assert [number for number in started if number != 1000] == [*range(500), *range(600, 1000)]


def test_callers_get_threads_in_turn_and_batch_work_takes_none_from_interactive_work():
    async def run():
        executor, may_go_on, order = Executor(), threading.Event(), []
        batch, other = RequestContext("flood", priority="batch"), RequestContext("other", priority="batch")
        holding = [executor.run(batch, may_go_on.wait, 60) for _ in range(THREADS)]
        queued = [executor.run(each, order.append, each.tenant) for each in [batch] * 50 + [other]]
        assert all((await asyncio.gather(*holding, *queued, executor.run(FLOOD, may_go_on.set)))[:THREADS])
        return order

    assert asyncio.run(run()).index("other") < 25


@pytest.mark.parametrize("format, text", [("markdown", "- Hi\n" * 900), ("html", "<pre>" + "<b>a</b>" * 900)])
def test_a_parser_that_cannot_pause_ends_when_nobody_waits(format, text):
    began, left, ended, parts = threading.Event(), threading.Event(), threading.Event(), []

    def read():
        began.set()
        left.wait()
        try:
            parts.extend(FORMATS[format].read(text, Options()))
        finally:
            ended.set()

    async def run():
        task = asyncio.create_task(Executor().run(FLOOD, read))
        await asyncio.to_thread(began.wait)
        task.cancel()
        await asyncio.wait([task])
        left.set()
        await asyncio.to_thread(ended.wait)

    asyncio.run(run())
    assert parts == []
