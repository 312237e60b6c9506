"""Models that load at their first request, and leave to make room."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving.support import ENDLESS, SHORT, Faults, describe, multiplier, multiply, put, stream, traffic
from tests.support import warm
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for

BUDGET = 4000 << 20
BALLAST = 1300 << 20  # a file that is only counted; with it, two models fit the budget and three do not


def weigh(folder, size=BALLAST):
    with (folder / "ballast").open("wb") as ballast:
        ballast.truncate(size)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, faults):
    store = tmp_path_factory.mktemp("store")
    for factor, name in enumerate(["a", "b", "c", "huge", "eager", "rolled_back"], 1):
        put(store, name, 1, multiplier(factor))
    for name in "abc":
        weigh(store / name / "1")
    weigh(store / "huge" / "1", BUDGET)
    (store / "eager" / "model.yaml").write_text("load: eager")
    put(store, "broken", 1, b"not a model")
    put(store, "rolled_back", 2, b"not a model")
    for name in ("text", "twin"):
        weigh(add_model(store, "t5", name))
        (store / name / "model.yaml").write_text("memory: 8MiB")
    for source, target in ("fi", "sv"), ("sv", "da"):  # only one of these fits
        weigh(add_model(store, "t5", f"{source}-{target}"), 2 * BALLAST)
        pair = f"languages: [{{sources: {source}, targets: {target}, prefix: 'translate: '}}]"
        (store / f"{source}-{target}" / "model.yaml").write_text(f"memory: 8MiB\n{pair}")
    with serve(store, "--load", "on_demand", "--memory", str(BUDGET), env=faults.env) as server:
        server.at_start = {model["name"]: model for model in server.http.get("/v1/models").json()["models"]}
        server.workers_at_start = len(server.workers())
        yield server


def product(server, name, **fields):
    reply = multiply(server, name, **fields).json()
    return reply.get("code") or reply["outputs"]["y"][0][0]


def loaded(server):
    return {model["name"] for model in server.http.get("/v1/models").json()["models"] if model["state"] == "ready"}


def test_an_idle_model_is_listed_with_its_languages_and_has_no_process(server):
    assert {name for name, model in server.at_start.items() if model["state"] != "idle"} == {"eager"}
    assert server.at_start["text"]["languages"][0]["sources"] == ["en"]
    assert server.workers_at_start == 2  # the eager model's, and the one on standby
    assert server.http.get("/health/ready").status_code == server.http.get("/v2/models/a/ready").status_code == 200


def test_the_log_says_which_of_two_equal_models_wins(server):
    tie = server.wait_for_event("models serve the same pairs")
    assert (tie["wins"], tie["over"]) == ("text", "twin")
    assert "priority" in tie["advice"]


def test_the_least_recently_used_model_makes_room_and_waiting_requests_share_a_load(server, faults):
    assert [product(server, name) for name in "aba"] == [1, 2, 1]
    loads, evictions = server.metric("model_loads_total", model="c"), server.metric("model_evictions_total", model="b")
    with ThreadPoolExecutor(4) as threads:
        with faults.on("hold"):
            replies = [threads.submit(product, server, "c") for _ in range(4)]
            wait_for(lambda: describe(server, "c")["state"] == "loading")
            assert product(server, "c", timeout=0.05) == "deadline_exceeded"
        assert [reply.result() for reply in replies] == [3] * 4
    assert loaded(server) >= {"a", "c", "eager"}
    assert describe(server, "b")["state"] == "idle"
    assert server.metric("model_loads_total", model="c") == loads + 1
    assert server.metric("model_evictions_total", model="b", reason="memory") == evictions + 1


def test_a_model_with_work_in_hand_stays(server, faults):
    with stream(server, ENDLESS | {"model": "text"}) as events:
        with faults.on("slow"):
            next(events)
            assert [product(server, name) for name in "ab"] == [1, 2]
            assert loaded(server) >= {"text", "b", "eager"}
        *_, (last, result) = events
    assert (last, len(result["outputs"][0]["token_ids"])) == ("result", 500)


def test_models_that_are_never_idle_starve_nobody_and_stay_within_the_budget(server, faults):
    def generate(name):
        return server.http.post("/v1/generate", json=SHORT | {"model": name, "min_new_tokens": 4}).status_code

    with (
        faults.on("slow"),
        traffic(lambda: generate("text"), 3) as first,
        traffic(lambda: generate("twin"), 3) as second,
        traffic(lambda: len(loaded(server) & {"text", "twin", *"abc"}), 1) as counts,
    ):
        wait_for(lambda: first and second)
        assert product(server, "a") == 1
        before = len(first), len(second)
        wait_for(lambda: len(first) > before[0] + 3 and len(second) > before[1] + 3)
    assert set(first + second) == {200}
    assert max(counts) == 2


def test_requests_pivot_through_two_models_that_do_not_fit_together(server):
    def pivot(text):
        body = {"text": text, "source": "fi", "target": "da", "checks": "off", "max_new_tokens": 4}
        return server.http.post("/v1/translate", json=body).json()["translations"][0]["via"]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(pivot, ["The house is wonderful.", "Thank you.", "Good morning."])) == ["sv"] * 3
    assert len(loaded(server) & {"fi-sv", "sv-da"}) == 1


def test_a_model_that_cannot_fit_says_so_and_displaces_nothing(server):
    assert product(server, "a") == 1
    response = multiply(server, "huge")
    assert (response.status_code, "does not fit in memory" in response.json()["error"]) == (503, True)
    assert "a" in loaded(server)


def test_a_broken_version_is_tried_once_and_gives_way_to_the_one_before(server):
    assert [product(server, "broken") for _ in range(3)] == ["unavailable"] * 3
    assert server.metric("model_loads_total", model="broken", outcome="failed") == 1
    assert product(server, "rolled_back") == 6


def test_an_unused_model_leaves_after_its_time_and_returns_at_the_level_that_it_passed(tmp_path, shared_data):
    shutil.copytree(shared_data / "cases/models/optimizer_cast_div_mul", tmp_path / "model" / "1")
    with serve(tmp_path, "--load", "on_demand", "--idle-unload", "0.2", env={"SEQSERVE_ADMIN_KEYS": "admin"}) as server:
        assert server.http.get("/v2/models/model").json()["inputs"]  # which only a worker can tell
        wait_for(lambda: describe(server, "model")["state"] == "idle" and not server.workers())
        first = describe(server, "model")
        again = server.http.post("/v1/models/model/load", headers={"Authorization": "Bearer admin"}).json()
        assert (first["optimization"], again["optimization"]) == ("disabled", "disabled")
        assert server.metric("model_evictions_total", reason="idle") >= 1


def test_check_loads_models_that_are_on_demand(tmp_path):
    put(tmp_path, "broken", 1, b"not a model")
    (tmp_path / "broken" / "model.yaml").write_text("load: on_demand")
    checked = warm.run("check", "--store", tmp_path)
    assert (checked.returncode, "failed" in checked.stdout) == (1, True)


def test_a_large_fleet_has_a_worker_on_standby(tmp_path):
    for number in range(10):
        put(tmp_path, f"model{number}", 1, multiplier(number))
    with serve(tmp_path, "--load", "on_demand") as server:
        [first] = server.workers()
        assert product(server, "model3") == 3
        [second] = set(server.workers()) - {first}
        second.kill()
        assert product(server, "model4") == 4
        assert first.is_running()


def test_an_outdated_model_makes_room_for_its_own_successor(tmp_path):
    put(tmp_path, "only", 1, multiplier(3))
    weigh(tmp_path / "only" / "1", 2 * BALLAST)
    with serve(tmp_path, "--load", "on_demand", "--memory", str(BUDGET), "--poll-interval", "0.1") as server:
        server.http.timeout = 60
        assert product(server, "only") == 3
        (tmp_path / "only" / "model.yaml").write_text("max_batch_size: 7")
        wait_for(lambda: product(server, "only") == 3 and len(server.events("model ready")) == 2)
