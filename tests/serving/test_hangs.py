"""The watchdog, on models that really loop for ever."""

import numpy as np
import pytest

from tests.serving.support import counter, post_later, put
from tests.support.server import serve, wait_for

FOREVER = 2**62


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    put(store, "counter", 1, counter())
    with serve(store, "--hang-timeout", "1.5") as server:
        yield server


def count(server, steps, **fields):
    return post_later(server, "/v1/predict", {"inputs": {"steps": steps}, **fields})


def test_the_watchdog_fails_an_input_that_never_ends_and_serves_the_next(server):
    restarts = server.metric("worker_restarts_total")
    response = count(server, FOREVER).result()
    assert response.status_code == 500
    assert "ran for over 1.5 s" in response.json()["error"]
    assert count(server, 5).result().json()["outputs"] == {"count": 5}
    assert server.metric("worker_restarts_total") == restarts + 1


def test_a_request_that_follows_one_which_timed_out_is_not_blamed(server):
    assert count(server, FOREVER, timeout=0.3).result().status_code == 504
    assert count(server, 6).result().json()["outputs"] == {"count": 6}


def test_the_request_of_a_frozen_worker_runs_again(server):
    [worker] = server.workers()
    worker.suspend()
    assert count(server, 7).result().json()["outputs"] == {"count": 7}
    assert not worker.is_running()


def test_the_published_slow_loop_hangs_one_worker_while_the_other_serves(shared_data, tmp_path):
    case = shared_data / "cases/models/slow_loop"
    put(tmp_path, "loop", 1, next(case.rglob("model.onnx")).read_bytes())
    inputs, hang, expected = (
        {name: array.tolist() for name, array in np.load(case / f"{file}.npz").items()}
        for file in ("inputs", "inputs_hang", "expected")
    )
    with serve(tmp_path, "--workers", "2", "--hang-timeout", "2") as server:
        assert server.http.post("/v1/predict", json={"inputs": hang, "timeout": 0.3}).status_code == 504
        outputs = server.http.post("/v1/predict", json={"inputs": inputs}).json()["outputs"]
        for name, values in expected.items():
            np.testing.assert_allclose(outputs[name], values, rtol=1e-5)
        wait_for(lambda: server.metric("worker_restarts_total") == 1)
