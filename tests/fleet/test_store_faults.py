"""What happens to a store on real disks and mounts is at most one model's error, and never a wrong answer."""

import itertools
import json
import os
import shutil

import pytest

from tests.serving.support import SHORT, describe, multiplier, multiply, put, traffic
from tests.support.checkpoints import add_model, exported
from tests.support.server import serve, wait_for


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for name in ("circle", "synced", "half", "same"):
        put(store, name, 1, multiplier(2))
    (store / "loop").symlink_to("loop")
    (store / "half" / "2").symlink_to("2")
    for number in range(10):
        (store / "circle" / "1" / f"link{number}").symlink_to(".")
    (store / "circle" / "1" / "loop").symlink_to("loop")
    add_model(store, "t5", "text")
    add_model(store, "t5", "shared")
    (store / "shared/model.yaml").write_text("load: on_demand")
    (store / "shared/examples.jsonl").write_text(json.dumps(SHORT | {"reference": "Danke."}))
    return store


@pytest.fixture(scope="module")
def server(store):
    with serve(store, "--poll-interval", "0.1", "--grace-period", "2", "--data-dir", str(store / ".data")) as server:
        yield server


def test_a_looping_link_is_one_model_s_error(server):
    assert "symbolic links" in describe(server, "loop")["error"]
    assert "symbolic links" in describe(server, "half")["versions"][1]["error"]
    assert [multiply(server, name).status_code for name in ("circle", "half")] == [200, 200]


def test_a_model_serves_on_while_its_folder_is_away_and_leaves_after_the_grace_period(server, store):
    with traffic(lambda: multiply(server, "synced").status_code, 1) as statuses:
        away = (store / "synced").rename(store / ".away")
        server.wait_for_event("model away")
        assert multiply(server, "synced").status_code == 200
        away.rename(store / "synced")
    assert set(statuses) == {200}
    shutil.rmtree(store / "synced")
    wait_for(lambda: multiply(server, "synced").status_code == 404)


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_weights_overwritten_in_place_give_the_right_answer_or_an_error(server, store, keeps_its_time):
    def answer():
        reply = server.http.post("/v1/generate", json=SHORT | {"model": "text", "scores": True}).json()
        return reply.get("code") or reply["outputs"][0]["score"]

    right = wait_for(lambda: isinstance(score := answer(), float) and score)
    weights = max((store / "text" / "1").glob("weights*"), key=lambda path: path.stat().st_size)
    before = weights.stat()
    with weights.open("r+b") as file:
        file.write(weights.read_bytes()[64:])
    if keeps_its_time:
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert {answer() for _ in range(5)} <= {right, "unavailable"}
    shutil.copy(exported("t5") / weights.name, weights)
    assert wait_for(lambda: isinstance(score := answer(), float) and score) == right


def test_chmod_and_chown_of_the_store_change_nothing_while_a_model_loads_is_scored_and_serves(server, store):
    def answer():
        return server.http.post("/v1/generate", json=SHORT | {"model": "shared"}).status_code

    def touch():
        mode = next(modes)
        for path in (store / "shared").rglob("*"):
            path.chmod(mode)
            os.chown(path, -1, path.stat().st_gid)

    modes = itertools.cycle([0o755, 0o755, 0o750])  # most of a real `chmod -R` sets what is already set
    with traffic(touch, 1) as touches:
        assert answer() == 200
        with traffic(answer, 1) as statuses:
            put(store, "later", 1, multiplier(2))  # which loads only once the store has been looked at
            wait_for(lambda: multiply(server, "later").status_code == 200 and statuses)
    events = ("model ready", "version scored", "model failed")
    counts = [sum(line["model"] == "shared" for line in server.events(each)) for each in events]
    assert (set(touches), set(statuses), counts) == ({None}, {200}, [1, 1, 0])


def test_a_file_that_is_replaced_by_one_of_its_size_and_time_is_loaded(server, store):
    path, before = store / "same" / "1" / "model.onnx", (store / "same" / "1" / "model.onnx").stat()
    path.write_bytes(multiplier(3))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_for(lambda: "[[3.0]]" in multiply(server, "same").text, "the new weights")
