"""Shares of traffic among versions, and work that is not done twice."""

from collections import Counter

import pytest

from seqserve.supervisor import plan
from tests.serving.support import SHORT, describe, multiplier, multiply, put, stream, traffic
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for

CACHE = 100_000


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    put(store, "canary", 1, multiplier(1))
    add_model(store, "t5", "text")
    add_model(store, "flan-t5", "text", version=2)
    (store / "text" / "model.yaml").write_text("traffic: {1: 50, 2: 50}")
    return store


@pytest.fixture(scope="module")
def server(store):
    with serve(store, "--poll-interval", "0.1", "--result-cache", str(CACHE)) as server:
        yield server


def test_draws_fall_to_the_versions_by_their_shares():
    fractions = plan.shares({1: 90, 2: 10, 3: 0, 4: 50}, serving={1, 2, 3})
    assert Counter(plan.choose(fractions, (draw + 0.5) / 1000) for draw in range(1000)) == {1: 900, 2: 100}
    assert plan.shares({1: 0, 2: 100}, serving={1}) == {1: 1}


def test_shares_change_under_load_and_a_broken_version_s_go_to_the_others(server, store):
    def answer(**fields):
        reply = multiply(server, "canary", **fields).json()
        return reply.get("code") or (reply["version"], reply["outputs"]["y"][0][0])

    def share(traffic, expected):
        (store / "canary" / "model.yaml").write_text(f"traffic: {traffic}")
        wait_for(
            lambda: [(each["state"], each["traffic"]) for each in describe(server, "canary")["versions"]] == expected
        )
        return {answer() for _ in range(40)}

    with traffic(answer) as answers:
        share("{1: 100}", [("ready", 100)])
        put(store, "canary", 2, multiplier(2))
        put(store, "canary", 3, b"not a model")
        assert share("{1: 100, 2: 0}", [("ready", 100), ("ready", 0), ("unloaded", 0)]) == {("1", 1)}
        assert answer(version="2") == ("2", 2)
        loads = server.metric("model_loads_total", model="canary", outcome="ok")
        assert share("{1: 25%, 2: 25%, 3: 50%}", [("ready", 50), ("ready", 50), ("failed", 0)]) == {("1", 1), ("2", 2)}
        assert "Version 3 has failed, so the others take its traffic" in describe(server, "canary")["warnings"][0]
        assert share("{2: 1}", [("unloaded", 0), ("ready", 100), ("unloaded", 0)]) == {("2", 2)}
    assert set(answers) == {("1", 1), ("2", 2)}
    assert server.metric("model_loads_total", model="canary", outcome="ok") == loads
    assert server.metric("requests_total", model="canary", version="2") > answers.count(("2", 2))


def translate(server, text, **fields):
    body = {"text": text, "source": "en", "target": "de", "max_new_tokens": 5, "checks": "off"}
    return server.http.post("/v1/translate", json=body | fields).json()


def test_all_segments_of_a_request_go_to_one_version(server):
    texts = ["The house is wonderful.", "Thank you.", "Good morning."]
    named = {version: translate(server, texts, version=version) for version in "12"}
    assert named["1"]["translations"][0]["text"] != named["2"]["translations"][0]["text"]
    replies = [translate(server, texts) for _ in range(30)]
    assert {reply["version"] for reply in replies} == {"1", "2"}
    assert all(reply == named[reply["version"]] for reply in replies)


def work(server, send):
    """A reply, with the segments that the cache had and lacked, and the tokens that the workers read."""
    names = "result_cache_hits_total", "result_cache_misses_total", "input_tokens_total"
    before = [server.metric(name) for name in names]
    return send(), *(server.metric(name) - earlier for name, earlier in zip(names, before, strict=True))


def test_equal_segments_are_translated_once_and_an_edit_costs_one_more(server):
    once, *counts = work(server, lambda: translate(server, "It is late.", version="1", num_beams=2))
    assert counts == [0, 1, once["usage"]["input_tokens"]]
    many, *counts = work(server, lambda: translate(server, ["It is late."] * 50, version="1", num_beams=3))
    assert counts == [0, 1, once["usage"]["input_tokens"]]
    assert many["translations"] == many["translations"][:1] * 50

    document = [f"The house is {word}." for word in ("old", "new", "small", "wonderful too")]
    first, *_ = work(server, lambda: translate(server, document, version="1"))
    edited, hits, misses, _ = work(server, lambda: translate(server, [*document[:3], "It is big."], version="1"))
    assert (hits, misses, edited["translations"][:3]) == (3, 1, first["translations"][:3])


@pytest.mark.parametrize(
    ("fields", "hits"),
    [({}, 1), ({"do_sample": True, "seed": 1}, 1), ({"do_sample": True}, 0), ({"scores": True}, 1)],
)
def test_only_what_can_be_repeated_is_cached_and_every_option_counts(server, fields, hits):
    def send():
        return server.http.post("/v1/generate", json=SHORT | {"model": "text", "version": "1"} | fields).json()

    first, first_hits, *_ = work(server, send)
    second, second_hits, *_ = work(server, send)
    assert (first_hits, second_hits) == (0, hits)
    assert not hits or first == second


def test_a_cached_stream_adds_up_and_the_cache_keeps_its_size(server):
    for _ in range(2):
        with stream(server, {"model": "text", "version": "1", "input": "Hello!", "max_new_tokens": 9}) as events:
            *deltas, (_, result) = events
        assert "".join(delta["text"] for _, delta in deltas) == result["outputs"][0]["text"]
    many = {"model": "text", "input": [str(number) for number in range(500)], "max_new_tokens": 1}
    assert server.http.post("/v1/generate", json=many).status_code == 200
    assert CACHE * 0.9 < server.metric("result_cache_bytes") <= CACHE
