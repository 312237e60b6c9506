"""`seqserve serve` from start to stop, and `seqserve check`."""

import signal
import socket

import grpc
import httpx
import pytest

from seqserve.v1 import inference_pb2, inference_pb2_grpc
from tests.serving.support import ENDLESS, SHORT, Faults, describe, multiplier, multiply, post_later, put, stream
from tests.support import warm
from tests.support.checkpoints import add_model, checkpoint
from tests.support.server import serve, wait_for


def seqserve(*arguments, **variables):
    return warm.run(*arguments, **{"SEQSERVE_WORKERS": "1"} | variables)


def refuses_connections(address):
    host, _, port = address.removeprefix("http://").rpartition(":")
    with socket.socket() as client:
        return client.connect_ex((host, int(port))) != 0


@pytest.fixture
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


def test_sigterm_fails_readiness_pauses_drains_both_listeners_and_then_stops_the_workers(tmp_path, faults):
    add_model(tmp_path, "t5")
    with serve(tmp_path, "--drain-delay", "3", env=faults.env) as server:
        [worker] = server.workers()
        with grpc.insecure_channel(server.grpc_address) as channel:
            with faults.on("slow"):
                over_http = post_later(server, "/v1/generate", ENDLESS)
                request = inference_pb2.GenerateRequest(**ENDLESS | {"input": [ENDLESS["input"]]})
                over_grpc = inference_pb2_grpc.InferenceStub(channel).Generate.future(request)
                wait_for(lambda: server.metric("active_rows") == 2)
                for process in (worker, server.process):  # as systemd does
                    process.terminate()
                wait_for(lambda: server.http.get("/health/ready").status_code == 503)
                assert httpx.post(f"{server.url}/v1/generate", json=SHORT, trust_env=False).status_code == 200
                wait_for(lambda: refuses_connections(server.url) and refuses_connections(server.grpc_address))
                assert worker.is_running()
            assert len(over_http.result().json()["outputs"][0]["token_ids"]) == 500
            assert len(over_grpc.result().outputs[0].token_ids) == 500
        assert server.process.wait() == 0
        assert not worker.is_running()
        assert not server.events("worker died")


def test_requests_that_miss_the_drain_deadline_get_an_error(tmp_path, faults):
    add_model(tmp_path, "t5")
    with serve(tmp_path, "--drain-timeout", "0.2", env=faults.env) as server, faults.on("slow"):
        unary = post_later(server, "/v1/generate", ENDLESS)
        with stream(server, ENDLESS) as events:
            wait_for(lambda: server.metric("active_rows") == 2)
            server.process.send_signal(signal.SIGINT)
            *_, (name, error) = events
        assert (name, error["code"]) == ("error", "unavailable")
        assert unary.result().status_code == 503
        assert server.process.wait() == 0


def test_ready_waits_for_loading_and_for_the_required_models(tmp_path, faults):
    put(tmp_path, "good", 1, multiplier(1))
    put(tmp_path, "bad", 1, multiplier(2))
    (tmp_path / "bad" / "model.yaml").write_text("workers: many")
    variables = faults.env | {"SEQSERVE_REQUIRE": "all", "SEQSERVE_DRAIN_DELAY": "tcp://10.0.0.1:80"}
    with faults.on("hold"), serve(tmp_path, "--poll-interval", "0.1", env=variables, wait=False, cold=True) as server:
        assert [server.http.get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]
        assert describe(server, "good")["state"] == "loading"
        assert multiply(server, "good").status_code == multiply(server, None).status_code == 503
        faults.release("hold")

        assert server.wait_for_event("started")["models"] == {"bad": "failed", "good": "ready"}
        assert multiply(server, "good").status_code == 200
        assert server.http.get("/health/ready").status_code == 503
        assert (server.metric("model_ready", model="good"), server.metric("model_ready", model="bad")) == (1, 0)
        (tmp_path / "bad" / "model.yaml").write_text("workers: 1")
        wait_for(lambda: server.http.get("/health/ready").status_code == 200)


def test_a_pair_that_a_loading_model_may_serve_is_unavailable_rather_than_invalid(tmp_path, faults):
    add_model(tmp_path, "marian")
    french = {"text": "Hello!", "target": "fr"}
    with serve(tmp_path, "--poll-interval", "0.1", env=faults.env) as server:
        assert server.http.post("/v1/translate", json=french).status_code == 400
        with faults.on("hold"):
            add_model(tmp_path, "t5")
            wait_for(lambda: server.http.get("/v1/models/t5").json().get("state") == "loading")
            assert server.http.post("/v1/translate", json=french).status_code == 503
        wait_for(lambda: server.http.post("/v1/translate", json=french).status_code == 200)


def test_model_exports_only_what_the_store_lacks(tmp_path):
    store = tmp_path / "new store"
    with serve(store, "--model", f"tiny={checkpoint('t5')}", "--model", "tiny=/absent") as server:
        assert server.http.post("/v1/generate", json=SHORT).json()["model"] == "tiny"
    assert [path.name for path in (store / "tiny").iterdir()] == ["1"]


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_taken_port_is_one_line_and_a_failure(tmp_path, flag):
    put(tmp_path, "broken", 1, b"")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = seqserve("serve", "--store", tmp_path, flag, port, SEQSERVE_HTTP_PORT="0", SEQSERVE_GRPC_PORT="0")
    [line] = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1
    assert str(port) in line
    assert flag in line


@pytest.mark.parametrize(
    ("flags", "words"), [(["--memory", "plenty"], "--memory"), (["--store", "/absent"], "/absent cannot be read")]
)
def test_a_bad_setting_is_one_line_and_a_failure(flags, words):
    result = seqserve("serve", *flags)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert words in line


def test_check_prints_a_table_and_fails_if_a_version_does(tmp_path):
    put(tmp_path, "good", 1, multiplier(1))
    result = seqserve("check", "--store", tmp_path)
    assert result.returncode == 0
    assert result.stdout.splitlines()[1].split()[:6] == ["good", "1", "ready", "onnx", "cpu", "all"]

    put(tmp_path, "good", 2, b"half a file")
    put(tmp_path, "loose", 1, multiplier(1))
    (tmp_path / "loose" / "1" / "model.onnx").rename(tmp_path / "loose" / "model.onnx")
    (tmp_path / "loose" / "1").rmdir()
    result = seqserve("check", "--store", tmp_path)
    assert result.returncode == 1
    _, first, second, loose = result.stdout.splitlines()
    assert (first.split()[:3], second.split()[:3]) == (["good", "1", "ready"], ["good", "2", "failed"])
    assert "loose/1/" in loose


@pytest.mark.parametrize(
    ("switch", "load_timeout", "state", "words"),
    [("fragile", "100", "ready", "form serves"), ("hold", "0.5", "failed", "raise --load-timeout")],
)
def test_a_worker_that_crashes_or_hangs_while_it_loads(tmp_path, faults, switch, load_timeout, state, words):
    add_model(tmp_path, "t5")
    with faults.on(switch):
        result = seqserve("check", "--store", tmp_path, **faults.env, SEQSERVE_LOAD_TIMEOUT=load_timeout)
    _, row = result.stdout.splitlines()
    assert row.split()[2] == state
    assert words in row
