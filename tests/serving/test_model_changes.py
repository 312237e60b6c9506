"""The store changes under a running server, and no request fails."""

import json
import shutil

import pytest

from tests.serving.support import ENDLESS, Faults, describe, multiplier, multiply, post_later, put, stream, traffic
from tests.support.checkpoints import add_model, exported
from tests.support.server import serve, wait_for

ADMIN = {"Authorization": "Bearer admin"}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    put(store, "steady", 1, multiplier(1))
    return store


@pytest.fixture(scope="module")
def server(store, faults):
    flags = "--poll-interval", "0.1", "--memory", "1GiB", "--require", "all", "--grace-period", "0"
    with serve(store, *flags, env=faults.env | {"SEQSERVE_ADMIN_KEYS": "admin"}) as server:
        yield server


@pytest.fixture
def name(server, store, request):
    """A name for the test's own model. Whatever happens to that, the server stays ready and `steady` serves."""
    yield (name := request.node.originalname)
    assert multiply(server, "steady").json()["outputs"] == {"y": [[1.0]]}
    assert server.http.get("/health/ready").status_code == 200
    shutil.rmtree(store / name)
    wait_for(lambda: len(server.workers()) == 1 and describe(server, name).get("code") == "not_found")


def states(server, name):
    return {each["version"]: each["state"] for each in describe(server, name).get("versions", [])}


def wait_for_states(server, name, expected):
    wait_for(lambda: states(server, name) == expected, f"the states {expected}")


def answer(server, name, **fields):
    reply = multiply(server, name, **fields).json()
    return reply.get("code") or (reply["version"], reply["outputs"]["y"][0][0])


def test_versions_come_and_go_under_load(server, store, faults, name):
    put(store, name, 1, multiplier(10))
    wait_for_states(server, name, {"1": "ready"})
    with traffic(lambda: answer(server, name)) as answers:
        with faults.on("hold"):
            put(store, name, 2, multiplier(20))
            wait_for_states(server, name, {"1": "ready", "2": "loading"})
            assert (answer(server, name), answer(server, name, version="2")) == (("1", 10), "unavailable")
        wait_for_states(server, name, {"1": "unloaded", "2": "ready"})
        assert (answer(server, name), answer(server, name, version="1")) == (("2", 20), "not_found")

        put(store, name, 3, multiplier(30)[:40])
        wait_for_states(server, name, {"1": "unloaded", "2": "ready", "3": "failed"})
        assert answer(server, name) == ("2", 20)
        put(store, name, 3, multiplier(30))
        wait_for(lambda: ("3", 30) in answers)

        shutil.rmtree(store / name / "3")
        wait_for_states(server, name, {"1": "unloaded", "2": "ready"})
    assert set(answers) == {("1", 10), ("2", 20), ("3", 30)}


def test_pinned_versions_serve_side_by_side_and_a_bad_yaml_displaces_none(server, store, name):
    for version in (1, 2, 10):
        put(store, name, version, multiplier(version))
    (store / name / "model.yaml").write_text("versions: [1, 2]")
    wait_for_states(server, name, {"1": "ready", "2": "ready", "10": "unloaded"})
    assert (answer(server, name), answer(server, name, version="1")) == (("2", 2), ("1", 1))

    (store / name / "model.yaml").write_text("verions: latest")
    assert "'verions'" in wait_for(lambda: describe(server, name)["error"])
    assert (answer(server, name), answer(server, name, version="1")) == (("2", 2), ("1", 1))

    (store / name / "model.yaml").write_text("versions: latest")
    wait_for_states(server, name, {"1": "unloaded", "2": "unloaded", "10": "ready"})
    assert describe(server, name)["error"] is None


def test_the_old_settings_finish_their_requests_before_their_worker_goes(server, store, faults, name):
    add_model(store, "t5", name)
    wait_for_states(server, name, {"1": "ready"})
    before = set(server.workers())

    def length():
        body = {"model": name, "input": "Thank you.", "min_new_tokens": 9}
        return len(server.http.post("/v1/generate", json=body).json()["outputs"][0]["token_ids"])

    with stream(server, ENDLESS | {"model": name}) as events:
        with faults.on("slow"):
            next(events)
            (store / name / "model.yaml").write_text("defaults: {max_new_tokens: 3}")
            wait_for(lambda: [event["model"] for event in server.events("model ready")].count(name) == 2)
            assert length() == 3
            assert before < set(server.workers())
        *_, (last, result) = events
    assert (last, len(result["outputs"][0]["token_ids"])) == ("result", 500)
    wait_for(lambda: len(before - set(server.workers())) == 1)


def test_a_request_moves_on_when_its_version_is_deleted_and_its_worker_dies(server, store, faults, name):
    steady = set(server.workers())
    old = add_model(store, "t5", name)
    wait_for_states(server, name, {"1": "ready"})
    [worker] = set(server.workers()) - steady
    with faults.on("slow"):
        reply = post_later(server, "/v1/generate", ENDLESS | {"model": name})
        wait_for(lambda: server.metric("active_rows", model=name))
        add_model(store, "t5", name, version=2)
        wait_for_states(server, name, {"1": "unloaded", "2": "ready"})
        shutil.rmtree(old)
        worker.kill()
    assert reply.result().json()["version"] == "2"


def test_a_version_that_does_not_fit_in_memory_displaces_nothing(server, store, name):
    put(store, name, 1, multiplier(1))
    wait_for_states(server, name, {"1": "ready"})
    put(store, name, 2, multiplier(2))
    with (store / name / "2" / "weights").open("wb") as weights:
        weights.truncate(2**30)
    wait_for_states(server, name, {"1": "ready", "2": "failed"})
    assert "does not fit in memory" in describe(server, name)["versions"][1]["error"]
    assert answer(server, name) == ("1", 1)


def test_a_broken_export_says_why_and_is_tried_again_when_it_changes(server, store, name):
    def fails_with(words):
        wait_for(lambda: words in (describe(server, name).get("error") or "") and states(server, name), words)
        response = server.http.post("/v1/generate", json={"model": name, "input": "Hello."})
        assert (response.status_code, describe(server, name)["state"]) == (503, "failed")
        assert words in response.json()["error"]
        assert server.http.get("/health/ready").status_code == 200

    whole, folder = exported("t5"), store / name / "1"
    manifest = json.loads((whole / "manifest.json").read_text())
    put(store, name, 1, json.dumps(manifest | {"format": 99}).encode(), "manifest.json")
    fails_with("upgrade seqserve")
    shutil.copytree(whole, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(manifest["tokenizer"]["file"]))
    fails_with("tokenizer")
    (store / name / "model.yaml").write_text("defaults: {num_beams: 2, do_sample: true}")
    shutil.copytree(whole, folder, dirs_exist_ok=True)
    fails_with("Sampling with beams")
    (store / name / "model.yaml").unlink()
    wait_for_states(server, name, {"1": "ready"})


def test_a_version_whose_weights_are_damaged_in_place_stops_serving(server, store, name):
    folder = add_model(store, "t5", name)
    wait_for_states(server, name, {"1": "ready"})
    with next(folder.glob("weights*")).open("r+b") as weights:
        weights.truncate(1000)
    wait_for_states(server, name, {"1": "failed"})
    assert server.http.get("/health/ready").status_code == 503
    shutil.copytree(exported("t5"), folder, dirs_exist_ok=True)
    wait_for_states(server, name, {"1": "ready"})


def test_an_admin_unloads_and_loads_a_model(server, store, name):
    put(store, name, 1, multiplier(4))
    assert server.http.post(f"/v1/models/{name}/load", headers=ADMIN).json()["state"] == "ready"
    assert server.http.post(f"/v1/models/{name}/unload", headers=ADMIN).json()["state"] == "unloaded"
    assert answer(server, name) == "not_found"
    assert server.http.get("/health/ready").status_code == 200
    wait_for(lambda: len(server.workers()) == 1)

    put(store, name, 2, multiplier(5))
    wait_for_states(server, name, {"1": "unloaded", "2": "unloaded"})
    assert server.http.post(f"/v1/models/{name}/load", headers=ADMIN).json()["version"] == "2"
    assert answer(server, name) == ("2", 5)
    assert server.http.post("/v1/models/absent/load", headers=ADMIN).status_code == 404


def test_models_go_on_serving_while_the_store_is_away(server, store):
    away = store.rename(store.with_name("away"))
    try:
        server.wait_for_event("store not read")
        assert answer(server, "steady") == ("1", 1)
    finally:
        away.rename(store)


def test_workers_are_divided_among_the_models_as_they_come_and_go(tmp_path):
    put(tmp_path, "first", 1, multiplier(1))
    with serve(tmp_path, "--workers", "2", "--poll-interval", "0.1") as server:
        both = set(server.workers())
        assert len(both) == 2
        with traffic(lambda: answer(server, "first")) as answers:
            put(tmp_path, "second", 1, multiplier(2))
            wait_for_states(server, "second", {"1": "ready"})
            wait_for(lambda: len(both & set(server.workers())) == 1)
            [second] = set(server.workers()) - both
            shutil.rmtree(tmp_path / "second")
            wait_for(lambda: not second.is_running() and len(server.workers()) == 2)
        assert set(answers) == {("1", 1)}
        assert server.metric("worker_restarts_total") == 0
