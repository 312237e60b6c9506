"""What one caller's requests may take together, and what becomes of them when it leaves."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing
from itertools import cycle

import grpc
import pytest

from benchmarks import senders
from tests.api.test_heavy_requests import growing_by_under_300_mb
from tests.serving.support import ENDLESS, SHORT, Faults, stream
from tests.support.checkpoints import add_model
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


def test_a_caller_who_fills_the_queue_gets_429_and_another_is_served(small_store, tmp_path):
    faults, flags = Faults(tmp_path), ("--workers", "1", "--max-queue", "4")
    with serve(small_store, *flags, env=faults.env) as server, faults.on("slow"), ExitStack() as flood:

        def post(body, **headers):
            request = server.http.stream("POST", "/v1/generate", json=body, headers=headers)
            return flood.enter_context(request).status_code

        while (status := post(ENDLESS | {"num_beams": 16, "stream": True})) == 200:
            pass
        wait_for(lambda: server.metric("active_rows") >= 64)
        while post(ENDLESS | {"num_beams": 16, "stream": True}) == 200:  # the places that the worker has freed
            pass
        assert (status, post(SHORT)) == (429, 429)
        assert post(SHORT, **{"x-forwarded-for": "192.0.2.1"}) == 200
        assert server.metric("requests_total", code="ok") <= 1


def test_a_caller_who_fills_the_wait_for_a_load_gets_429_and_another_is_served(small_store, tmp_path):
    faults, flags = Faults(tmp_path), ("--load", "on_demand", "--max-queue", "4")
    with serve(small_store, *flags, env=faults.env) as server, ThreadPoolExecutor(7) as threads:

        def post(**headers):
            return server.http.post("/v1/generate", json=SHORT, headers=headers).status_code

        with faults.on("hold"):
            flood = [threads.submit(post) for _ in range(5)]
            assert next(as_completed(flood)).result() == 429
            other = threads.submit(post, **{"x-forwarded-for": "192.0.2.1"})
            assert not wait([other], 0.5).done
        assert other.result() == 200
        assert sorted(each.result() for each in flood) == [200] * 4 + [429]


@pytest.mark.parametrize("engine", ["dynamic", "static"])
def test_beside_three_tenants_floods_a_fourths_request_is_served_before_theirs(tmp_path, engine):
    add_model(store := tmp_path / "store", "t5")
    (store / "t5" / "model.yaml").write_text(f"engine: {engine}")
    faults, body = Faults(tmp_path), json.dumps(ENDLESS).encode()
    with (
        serve(store, env=faults.env | {"SEQSERVE_API_KEYS": "a,b,c,d"}) as server,
        faults.on("slow"),
        ExitStack() as stack,
    ):
        floods = [stack.enter_context(connect(server)) for _ in range(1200)]
        for key, connection in zip(cycle(b"abc"), floods):
            head = b"POST /v1/generate HTTP/1.1\r\nAuthorization: Bearer %c\r\nContent-Length: %d\r\n\r\n"
            connection.sendall(head % (key, len(body)) + body)
        wait_for(lambda: server.metric("requests_total", code="overloaded"))
        for _ in range(6):
            assert (
                server.http.post("/v1/generate", json=SHORT, headers={"Authorization": "Bearer d"}).status_code == 200
            )
        assert server.metric("requests_total", code="ok") < 100


def test_at_the_limit_on_connections_idle_ones_give_way_and_requests_in_flight_do_not(small_store, tmp_path):
    faults = Faults(tmp_path)
    with serve(small_store, "--max-connections", "8", env=faults.env) as server, ExitStack() as stack:
        with faults.on("slow"):
            events = stack.enter_context(stream(server, ENDLESS))
            idle = [stack.enter_context(connect(server)) for _ in range(30)]
            assert [each.recv(1) for each in idle[:23]] == [b""] * 23
            idle[-1].sendall(translation("1"))
            assert idle[-1].recv(12) == b"HTTP/1.1 200"
        assert list(events)[-1][0] == "result"


def test_grpc_has_a_limit_on_connections_too(small_store):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with serve(small_store, "--max-connections", "2") as server, ExitStack() as stack:
        channels = [stack.enter_context(grpc.insecure_channel(server.grpc_address, options)) for _ in range(4)]
        codes = [each.unary_unary(senders.HEALTH).future(b"", timeout=20).code().name for each in channels]
    assert codes == ["OK", "OK", "UNAVAILABLE", "UNAVAILABLE"]


def test_calls_that_the_loop_has_yet_to_take_are_answered_however_many_and_even_at_a_stop(tmp_path):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
    with serve(tmp_path) as server, grpc.insecure_channel(server.grpc_address, options) as channel:
        list_models = channel.unary_unary("/seqserve.v1.Inference/ListModels")
        list_models(b"")

        def outcomes(count, *signals):
            server.process.send_signal(signal.SIGSTOP)
            calls = [list_models.future(b"", 60) for _ in range(count)]
            for each in (*signals, signal.SIGCONT):
                server.process.send_signal(each)
            return {each.code().name for each in calls}

        assert outcomes(2000) == {"OK"}
        assert outcomes(200, signal.SIGTERM) == {"OK"}
