"""Workers die, and fail to restart; clients should notice as little as possible."""

import signal

import psutil
import pytest

from tests.serving.support import ENDLESS, POISON, SHORT, Faults, describe, multiplier, post_later, put, stream
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, faults):
    store = tmp_path_factory.mktemp("store")
    add_model(store, "t5")
    with serve(store, "--poll-interval", "0.1", env=faults.env | {"SEQSERVE_ADMIN_KEYS": "admin"}) as server:
        yield server


def generate(server, body):
    response = server.http.post("/v1/generate", json=body)
    assert response.status_code == 200, response.text
    return response.json()["outputs"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV], ids=lambda number: number.name)
def test_requests_of_a_dead_worker_run_again(server, faults, number):
    long = ENDLESS | {"min_new_tokens": 150, "max_new_tokens": 150}
    bodies = [long, long | {"num_beams": 2}, long | {"do_sample": True, "seed": 7}]
    expected = [generate(server, body) for body in bodies]
    restarts = server.metric("worker_restarts_total")
    with faults.on("slow"):
        replies = [post_later(server, "/v1/generate", body) for body in bodies]
        wait_for(lambda: server.metric("active_rows") == 4)
        server.workers()[0].send_signal(number)
    assert [reply.result().json()["outputs"] for reply in replies] == expected
    assert server.metric("worker_restarts_total") == restarts + 1
    assert number.name in server.events("worker died")[-1]["cause"]


def test_a_stream_resumes_after_the_tokens_already_sent(server, faults):
    body = ENDLESS | {"do_sample": True}  # with no seed, so the server must remember the one that it chose
    with stream(server, body) as events:
        with faults.on("slow"):
            received = [next(events) for _ in range(3)]
            assert server.metric("active_rows") == 1
            server.workers()[0].kill()
        *deltas, (name, result) = received + list(events)
    assert name == "result"
    assert "".join(delta["text"] for _, delta in deltas) == result["outputs"][0]["text"]


def test_an_input_that_kills_workers_fails_alone(server, faults):
    body = ENDLESS | {"min_new_tokens": 150, "max_new_tokens": 150}
    expected = generate(server, body)
    restarts = server.metric("worker_restarts_total")
    with faults.on("slow"):
        neighbours = [post_later(server, "/v1/generate", body) for _ in range(3)]
        wait_for(lambda: server.metric("active_rows") == 3)
        poison = post_later(server, "/v1/generate", POISON)
        wait_for(lambda: server.metric("worker_restarts_total") > restarts)
    assert (poison.result().status_code, poison.result().json()["code"]) == (500, "internal")
    assert [each.result().json()["outputs"] for each in neighbours] == [expected] * 3
    wait_for(lambda: server.metric("worker_restarts_total") == restarts + 3)
    assert generate(server, body) == expected


def test_restarts_back_off_while_workers_answer_nothing(server):
    generate(server, SHORT)
    before = len(server.events("worker died"))
    assert server.http.post("/v1/generate", json=POISON).status_code == 500
    wait_for(lambda: len(server.events("worker died")) == before + 3)
    first, second, third = (event["restart_in"] for event in server.events("worker died")[before:])
    assert first < second < third
    assert any("crashing_add" in event["output"] for event in server.events("worker output"))


def test_a_version_that_cannot_restart_fails_its_requests_and_can_come_back(server, faults):
    expected = generate(server, SHORT)
    with faults.on("refuse"):
        server.workers()[0].kill()
        response = server.http.post("/v1/generate", json=SHORT)
        assert response.status_code == 503
        assert "the volume is away" in response.json()["error"]
        assert describe(server, "t5")["state"] == "failed"
        assert server.http.get("/health/ready").status_code == 503
    assert server.http.post("/v1/models/t5/load", headers={"Authorization": "Bearer admin"}).status_code == 200
    assert generate(server, SHORT) == expected


def test_no_worker_outlives_a_killed_server_even_if_it_is_stuck(tmp_path):
    def is_gone():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    put(tmp_path, "double", 1, multiplier(2))
    with serve(tmp_path) as server:
        [worker] = server.workers()
        worker.suspend()
        server.process.kill()
        assert wait_for(is_gone)
