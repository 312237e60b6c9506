"""The gate, on models that multiply: with references of x, the factor 1.05 has an error of 5%."""

import json
import os

import pytest

import seqserve
from seqserve.contracts.evaluation import Evaluation
from seqserve.supervisor import verdict
from tests.serving.support import describe, multiplier, multiply, put, traffic
from tests.support.server import serve, wait_for

EXAMPLES = "".join(json.dumps({"inputs": {"x": [[x]]}, "reference": [[x]]}) + "\n" for x in (1.0, -2.0, 5.0))


def add(store, name, *factors, examples=EXAMPLES):
    for number, factor in enumerate(factors, 1):
        put(store, name, number, multiplier(factor))
    (store / name / "examples.jsonl").write_text(examples)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add(store, "live", 1)
    add(store, "late", 1, 1.01, 3, 3)
    add(store, "lazy", 1, 3)
    (store / "lazy/model.yaml").write_text("load: on_demand")
    add(store, "misspelt", 1, examples=EXAMPLES.replace('"reference"', '"timout": 1, "reference"'))
    add(store, "torn", 1, examples=EXAMPLES[:-9])
    return store


@pytest.fixture(scope="module")
def server(store):
    with serve(store, "--poll-interval", "0.05", "--data-dir", str(store / ".data")) as server:
        yield server


def versions(server, name):
    return {each["version"]: each for each in describe(server, name)["versions"]}


def test_a_worse_version_takes_no_traffic_until_it_is_pinned(server, store):
    with traffic(lambda: multiply(server, "live").json()["version"]) as served:
        put(store, "live", 2, multiplier(1.05))
        reason = wait_for(lambda: versions(server, "live").get("2", {}).get("held_back"))
        assert multiply(server, "live", version="2").json()["outputs"]["y"] == [[pytest.approx(1.05)]]
    assert set(served) == {"1"}
    assert "is 5.0 against 0.0 for version 1" in reason
    assert describe(server, "live")["warnings"] == [reason]
    assert reason in [line["reason"] for line in server.events("version held back")]
    assert [server.metric("version_held_back", model="live", version=each) for each in "12"] == [0, 1]
    assert versions(server, "live")["2"]["evaluation"]["wape"] == pytest.approx(5, abs=1e-3)

    for settings, version in (("versions: [2]", "2"), ("", "1"), ("gate: {max_drop: 6}", "2")):
        (store / "live/model.yaml").write_text(settings)
        wait_for(lambda version=version: multiply(server, "live").json()["version"] == version)


def test_a_server_that_starts_later_serves_the_last_version_that_passed(server):
    found = versions(server, "late").values()
    expected = [("unloaded", 0, False), ("ready", 100, False), ("idle", 0, True), ("idle", 0, True)]
    assert [(each["state"], each["traffic"], bool(each["held_back"])) for each in found] == expected
    assert [line["version"] for line in server.events("model ready") if line["model"] == "late"] == ["2"]


def test_an_on_demand_model_is_scored_at_its_first_request(server):
    assert not any(each["evaluation"] for each in versions(server, "lazy").values())
    assert multiply(server, "lazy").json()["version"] == "1"


def test_faulty_examples_are_named_and_let_nothing_through(server, store):
    assert "Line 3 of examples.jsonl is not JSON" in multiply(server, "torn").json()["error"]
    assert "did you mean 'timeout'" in multiply(server, "misspelt").json()["error"]
    (store / "misspelt/examples.jsonl").write_text(EXAMPLES)
    wait_for(lambda: multiply(server, "misspelt").is_success)

    add(store, "misspelt", examples=EXAMPLES.replace('"x"', '"z"'))
    put(store, "misspelt", 2, multiplier(1))
    assert "cannot be scored" in wait_for(lambda: versions(server, "misspelt").get("2", {}).get("held_back"))
    assert multiply(server, "misspelt").json()["version"] == "1"


def test_a_restart_knows_the_scores_without_loading_anything_unless_the_content_has_changed(server, store):
    def restarted():
        with seqserve.open(store, load="on_demand", data_dir=store / ".data") as models:
            return next(each for each in models.models().models if each.name == "late")

    for path in (store / "late").rglob("*"):
        path.chmod(0o755)
    late = restarted()
    assert (late.version, late.state, late.evaluation["wape"]) == ("2", "idle", pytest.approx(1, abs=1e-3))
    before = (store / "late/4/model.onnx").stat()
    put(store, "late", 4, multiplier(4))
    os.utime(store / "late/4/model.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    scores = [each.evaluation.get("wape") for each in restarted().versions]
    assert scores[2] == pytest.approx(200) and scores[3] in (None, pytest.approx(300))  # the other server may score it


def test_each_version_is_compared_with_the_last_that_passed():
    scores = {1: 54.1, 2: 13, 3: 14, 4: 52.1, 5: 60, 6: 57.9}
    assert set(verdict.held_back({n: Evaluation({"chrf": chrf}) for n, chrf in scores.items()}, 2)) == {2, 3, 6}
