"""A server with more work than it can do at once: turns, refusals, deadlines and clients that leave."""

from contextlib import ExitStack

import pytest

from tests.serving.support import ENDLESS, SHORT, Faults, post_later, stream
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for

QUEUE = 4
WIDE = ENDLESS | {"num_beams": 16}  # a few of these fill a worker


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def running(tmp_path_factory, faults):
    store = tmp_path_factory.mktemp("store")
    add_model(store, "t5")
    with serve(store, "--max-queue", str(QUEUE), "--stall-timeout", "2", env=faults.env) as server:
        yield server


@pytest.fixture
def server(running):
    """However a test's requests end, they must leave nothing behind."""
    yield running
    wait_for(lambda: running.metric("active_rows") == running.metric("queue_depth") == 0)
    assert running.metric("worker_restarts_total") == 0


def fill_worker(server, streams: ExitStack) -> None:
    """Open wide streams until one has to wait, and then narrow ones."""
    for waiting, body in enumerate([WIDE, ENDLESS]):
        while server.metric("queue_depth") == waiting:
            streams.enter_context(stream(server, body))


def test_overload_is_refused_at_once_while_health_and_metrics_answer(server, faults):
    refused = server.metric("requests_total", code="overloaded")
    with faults.on("slow"), ExitStack() as streams:
        while server.metric("queue_depth") < QUEUE:
            streams.enter_context(stream(server, WIDE | {"timeout": 100}))
        for body in (SHORT, SHORT | {"stream": True}):
            response = server.http.post("/v1/generate", json=body)
            assert (response.status_code, response.json()["code"]) == (429, "overloaded")
            assert int(response.headers["Retry-After"]) > 0
        assert server.http.get("/health/ready").status_code == 200
        assert server.metric("requests_total", code="overloaded") == refused + 2
    wait_for(lambda: server.metric("queue_depth") == 0)
    assert server.http.post("/v1/generate", json=SHORT).status_code == 200


def test_a_request_larger_than_the_queue_fits_and_keeps_its_order(server):
    inputs = [" ".join(["house"] * (1 + index * 7 % 11)) for index in range(150)]
    alone = {
        text: server.http.post("/v1/generate", json=SHORT | {"input": text, "scores": True}) for text in set(inputs)
    }
    together = server.http.post("/v1/generate", json=SHORT | {"input": inputs, "scores": True}).json()
    assert together["outputs"] == [alone[text].json()["outputs"][0] for text in inputs]
    assert len({output["score"] for output in together["outputs"]}) == len(alone)


def test_a_short_request_does_not_wait_for_any_sentence_of_a_document(server, faults):
    document = {"text": " ".join(f"House {n} is wonderful." for n in range(2000)), "source": "en", "target": "de"}
    lengths = {"min_new_tokens": 500, "max_new_tokens": 500}
    with faults.on("slow"), stream(server, document | lengths, "/v1/translate"):
        written = server.metric("output_tokens_total")
        wait_for(lambda: server.metric("active_rows") >= 64)
        steps = server.metric("batch_size_count")
        assert server.http.post("/v1/generate", json=SHORT).status_code == 200
        assert server.metric("batch_size_count") - steps < 250
        assert server.metric("output_tokens_total") - written <= SHORT["max_new_tokens"]


def test_bulk_requests_with_wide_beams_leave_rows_for_others(server, faults):
    def bulk(first):
        return ENDLESS | {"input": [f"House {n}." for n in range(first, first + 200)], "num_beams": 16}

    with faults.on("slow"), stream(server, bulk(0)), stream(server, bulk(200)):
        wait_for(lambda: server.metric("active_rows") >= 64)
        steps = server.metric("batch_size_count")
        assert server.http.post("/v1/generate", json=SHORT | {"input": ["One.", "Two.", "Three."]}).status_code == 200
        assert server.metric("batch_size_count") - steps < 100  # of the 500 that each of their jobs takes


def test_a_client_that_leaves_frees_its_slot(server, faults):
    cancelled = server.metric("requests_total", code="cancelled")
    with faults.on("slow"):
        steps = server.metric("batch_size_count")
        with stream(server, ENDLESS) as events:
            next(events)
        wait_for(lambda: server.metric("active_rows") == 0)
        assert server.metric("batch_size_count") - steps < 250
    assert server.metric("requests_total", code="cancelled") == cancelled + 1


def test_a_timeout_frees_the_slot_and_ends_a_stream_with_an_error(server, faults):
    with faults.on("slow"):
        steps = server.metric("batch_size_count")
        response = server.http.post("/v1/generate", json=ENDLESS | {"timeout": 0.2})
        assert (response.status_code, response.json()["code"]) == (504, "deadline_exceeded")
        with stream(server, ENDLESS | {"timeout": 0.2}) as events:
            *_, (name, error) = events
        assert (name, error["code"]) == ("error", "deadline_exceeded")
        wait_for(lambda: server.metric("active_rows") == 0)
        assert server.metric("batch_size_count") - steps < 250


def test_only_a_request_that_makes_no_progress_stalls(server, faults):
    with faults.on("slow"):
        slow = post_later(server, "/v1/generate", ENDLESS)
        wait_for(lambda: server.metric("active_rows"))
        with ExitStack() as streams:
            fill_worker(server, streams)
            response = server.http.post("/v1/generate", json=SHORT)
    assert response.status_code == 504
    assert "no progress" in response.json()["error"]
    assert slow.result().status_code == 200
