"""What one caller's requests may take together, and what becomes of them when it leaves."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from benchmarks import senders
from seqserve.api.callers import Lanes, identify
from seqserve.api.grpc.turns import Turns
from seqserve.contracts import cancellation
from seqserve.formats import FORMATS, Options
from seqserve.tasks.transcribe.task import one_of_many
from tests.api.test_heavy_requests import growing_by_under_300_mb
from tests.support.server import serve, wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def plain(small_store):
    with serve(small_store) as running:
        yield running


def connect(server):
    return closing(socket.create_connection((server.http.base_url.host, server.http.base_url.port), 60))


def translation(text, size=0, headers=""):
    body = json.dumps({"text": text, "target": "de"}).ljust(size)
    return f"POST /v1/translate HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


@pytest.mark.parametrize("size, count", [(100_000, 1), (400_000, 1), (900_000, 1), (0, 2)])
def test_work_ends_when_its_caller_leaves_a_large_or_pipelined_request(plain, size, count):
    def cancelled():
        return sum(event["code"] == "cancelled" for event in plain.events("request"))

    before, steps = cancelled(), plain.metric("step_duration_seconds_count")
    with connect(plain) as connection:
        connection.sendall(translation(" ".join(f"It was day {n}." for n in range(5000)), size) * count)
        wait_for(lambda: plain.metric("step_duration_seconds_count") > steps)
    wait_for(lambda: cancelled() > before, timeout=20)


def test_large_requests_wait_for_their_own_caller_only(plain):
    large = translation("1", 5 * MIB)
    with connect(plain) as slow, connect(plain) as second, ThreadPoolExecutor(1) as thread:
        slow.sendall(large[:-1])
        assert plain.http.post("/v1/translate", json={"text": "1" * 9000, "target": "de"}).status_code == 200
        waiting = thread.submit(lambda: second.sendall(large) or second.recv(12))
        with connect(plain) as other:
            other.sendall(translation("1", 5 * MIB, "X-Forwarded-For: 192.0.2.1\r\n"))
            assert other.recv(12) == b"HTTP/1.1 200"
        assert not waiting.done()
        slow.sendall(large[-1:])
        assert slow.recv(12) == waiting.result() == b"HTTP/1.1 200"


def test_many_large_bodies_at_once_are_all_answered_in_little_memory(plain):
    send = senders.post("/v1/predict", b'{"model": "none", "inputs": {}}'.ljust(40 * MIB))
    with growing_by_under_300_mb(plain), pytest.MonkeyPatch.context() as patch:
        patch.setattr(senders, "PATIENCE", 120)
        assert senders.at_once(10, send)(plain.url, plain.grpc_address) == "404"


def test_large_messages_on_many_connections_do_not_pile_up(plain, monkeypatch):
    monkeypatch.setattr(senders, "PATIENCE", 120)
    send = senders.call("/seqserve.v1.Inference/Translate", senders.field(1, bytes(24 * MIB)))
    with growing_by_under_300_mb(plain):
        assert senders.at_once(20, send)(plain.url, plain.grpc_address) == "INVALID_ARGUMENT"


def test_a_caller_is_a_key_at_an_address():
    key, forwarded = {"authorization": "Bearer a"}, {"x-forwarded-for": "192.0.2.1, 192.0.2.9"}
    assert identify(forwarded, "192.0.2.8") == identify({}, "192.0.2.1")
    assert len({identify({}, "192.0.2.1"), identify({}, "192.0.2.2"), identify(key, "192.0.2.1")}) == 3


def test_a_lane_admits_in_order_what_fits_and_one_more():
    async def run():
        lanes = Lanes(4 * MIB)
        sizes = {"a": 3, "b": 3, "c": 2, "d": 1, "e": 3}
        entering = {name: asyncio.create_task(lanes.enter(name, 0, size * MIB, None)) for name, size in sizes.items()}
        seen = []
        for leaving in ("", "c", "a"):
            lanes.leave(leaving)
            await asyncio.sleep(0)
            seen.append("".join(name for name, task in entering.items() if task.done()))
        return seen

    assert asyncio.run(run()) == ["ab", "abd", "abde"]


def test_a_callers_short_recordings_are_bounded_and_count_as_many():
    async def run():
        lanes = Lanes(4 * MIB)

        async def enter(caller):
            await lanes.enter(object(), caller, 10_000, "transcribe")
            return one_of_many.get()

        tasks = [asyncio.create_task(enter(caller)) for caller in ["flood"] * 50 + ["other"]]
        await asyncio.sleep(0)
        return [task.result() for task in tasks if task.done()]

    assert asyncio.run(run()) == [False] * 2 + [True] * 31 + [False]


def test_a_turn_passes_on_from_a_call_that_is_cancelled_or_sends_nothing():
    async def run():
        turns, served = Turns(), []

        async def call(name, seconds):
            turn = await turns.take("method", 0.01)
            served.append(name)
            await asyncio.sleep(seconds)
            turn.end()

        calls = [asyncio.create_task(call(*each)) for each in (("idle", 600), ("left", 0), ("old", 0), ("new", 0))]
        await asyncio.sleep(0)
        calls[1].cancel()
        await asyncio.gather(*calls[2:])
        return served

    assert asyncio.run(run()) == ["idle", "new", "old"]


@pytest.mark.parametrize("format, text", [("markdown", "- Hi\n" * 900), ("html", "<pre>" + "<b>a</b>" * 900)])
def test_a_parser_that_cannot_pause_ends_when_nobody_waits(format, text):
    began, left, parts = threading.Event(), threading.Event(), []

    def read():
        began.set()
        left.wait()
        parts.extend(FORMATS[format].read(text, Options()))

    async def run(thread):
        future = cancellation.start(thread, read)
        began.wait()
        future.cancel()
        await asyncio.sleep(0)
        left.set()

    with ThreadPoolExecutor(1) as thread:
        asyncio.run(run(thread))
    assert parts == []
