"""Two front ends, as one server."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import httpx
import psutil
import pytest

from seqserve.api import ports
from seqserve.app.frontends import sizing
from seqserve.errors import Unavailable
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.support import checkpoints, warm
from tests.support.server import serve, wait_for

KEY, ADMIN = {"authorization": "Bearer key"}, {"authorization": "Bearer admin"}
SHORT = {"model": "t5", "input": "Thank you.", "max_new_tokens": 6}
LONG = {"model": "t5", "input": ["a"] * 1000, "num_beams": 16, "min_new_tokens": 500, "max_new_tokens": 500}
FLAGS = ("--frontends", "2", "--max-queue", "1", "--result-cache", "1MiB", "--poll-interval", "0.1")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontends")
    for name, config in [("t5", ""), ("lazy", "load: on_demand")]:
        checkpoints.add_model(folder, "t5", name)
        (folder / name / "model.yaml").write_text(config)
    return folder


@pytest.fixture(scope="module")
def server(store):
    with serve(store, *FLAGS, env={"SEQSERVE_API_KEYS": "key", "SEQSERVE_ADMIN_KEYS": "admin"}) as running:
        yield running


def frontends(server):
    ended = {line["pid"] for line in server.events("front end died")}
    return [psutil.Process(line["pid"]) for line in server.events("front end ready") if line["pid"] not in ended]


@contextmanager
def clients(server):
    """A connection to each front end, by its process."""
    processes, found = wait_for(lambda: frontends(server)[1:] and frontends(server)), {}
    with ExitStack() as stack:
        while len(found) < 2:
            client = stack.enter_context(
                httpx.Client(
                    base_url=server.url,
                    headers=KEY,
                    trust_env=False,
                    timeout=120,
                    verify=False,
                    limits=httpx.Limits(keepalive_expiry=None),
                )
            )
            address = client.get("/health/live").extensions["network_stream"].get_extra_info("client_addr")
            found |= {each: client for each in processes if address in [c.raddr for c in each.net_connections()]}
        yield found


def generate(client, **fields):
    return client.post("/v1/generate", json=SHORT | fields)


def test_both_answer_alike_on_both_ports_and_need_a_key(server):
    with clients(server) as both, grpc.insecure_channel(server.grpc_address) as channel:
        first, second = (generate(client, seed=n, do_sample=False).json() for n, client in enumerate(both.values()))
        assert first == second
        for client in both.values():
            assert client.get("/v1/models", headers={"authorization": "Bearer wrong"}).status_code == 401
        request = pb.GenerateRequest(**SHORT | {"input": [SHORT["input"]], "max_new_tokens": 5})
        *deltas, last = InferenceStub(channel).GenerateStream(request, metadata=tuple(KEY.items()))
        assert "".join(event.delta.text for event in deltas) == last.result.outputs[0].text
        assert last.result.outputs[0].token_ids[:4] == first["outputs"][0]["token_ids"][:4]


def test_metrics_and_the_result_cache_are_the_whole_servers(server):
    names = ("requests_total", "request_duration_seconds_count", "result_cache_hits_total")
    before = [server.metric(name) for name in names]
    with clients(server) as both:
        for client in [*both.values()] * 2:
            assert generate(client, input="Only here.").status_code == 200
        assert [server.metric(name) - count for name, count in zip(names, before, strict=True)] == [4, 4, 3]


def test_a_model_loads_on_demand_unloads_and_changes_for_both(server, store):
    with clients(server) as both:
        one, other = both.values()
        assert generate(one, model="lazy").status_code == generate(other, model="lazy").status_code == 200
        assert one.post("/v1/models/lazy/unload", headers=ADMIN).json()["state"] == "unloaded"
        assert generate(other, model="lazy").status_code == 404
        checkpoints.add_model(store, "t5", "t5", version=2)
        (store / "t5" / "model.yaml").write_text("traffic: {1: 0, 2: 100}")
        wait_for(lambda: generate(one).json()["version"] == "2")
        assert [generate(other, version=version).json()["version"] for version in (None, "1")] == ["2", "1"]


def test_the_queue_is_shared_and_a_dead_front_end_frees_it_and_is_replaced(server):
    with clients(server) as both, ThreadPoolExecutor() as threads:
        (victim, filling), (_, other) = both.items()
        generate(filling)
        counted = server.metric("requests_total")
        lost = threads.submit(generate, filling, **LONG)
        wait_for(lambda: server.metric("queue_depth"))
        assert generate(other).status_code == 429
        victim.kill()
        assert isinstance(lost.exception(), httpx.TransportError)
        wait_for(lambda: server.events("front end died") and not server.metric("queue_depth"))
        assert server.metric("requests_total") == counted + 1
    with clients(server) as both:
        assert victim not in both
        assert [generate(client, input=str(id(client))).status_code for client in both.values()] == [200, 200]
    assert server.metric("frontend_restarts_total") == 1


@pytest.mark.parametrize(("flag", "count"), [("--http-port", 1), ("--http-port", 2), ("--grpc-port", 2)])
def test_a_second_server_on_either_port_fails(server, tmp_path, flag, count):
    port = (server.url if flag == "--http-port" else server.grpc_address).rpartition(":")[2]
    free = {"SEQSERVE_HTTP_PORT": "0", "SEQSERVE_GRPC_PORT": "0"}
    result = warm.run("serve", "--store", tmp_path, "--frontends", count, flag, port, **free)
    [line] = result.stderr.splitlines()
    assert (result.returncode, f"Choose another {flag}" in line) == (1, True)


def test_a_port_is_kept_while_no_front_end_listens():
    with ports.reserve("127.0.0.1", 0, "--http-port") as reserved:
        port = reserved.getsockname()[1]
        for take in (ports.bind, ports.reserve):
            with pytest.raises(Unavailable, match="in use"):
                take("127.0.0.1", port, "--http-port")
        ports.bind("127.0.0.1", port, "--http-port", is_shared=True).close()


def test_both_drain_and_leave_no_process(store):
    with serve(store, "--frontends", "2", "--drain-delay", "200") as server, clients(server) as both:
        family = server.workers()
        server.process.terminate()
        for client in both.values():
            wait_for(lambda client=client: client.get("/health/ready").status_code == 503)
            assert generate(client).status_code == 200
        with client.stream("POST", "/v1/generate", json=LONG | {"stream": True}) as running:
            server.process.send_signal(signal.SIGINT)
            assert json.loads(running.read().split(b"data: ")[-1])["code"] == "unavailable"
        assert server.process.wait(60) == 0
        assert [process for process in family if process.is_running()] == []
        assert (len(server.events("draining")), server.events("front end died")) == (1, [])


def test_a_front_end_that_hangs_is_replaced_and_all_end_with_the_supervisor(tmp_path):
    with serve(tmp_path, "--frontends", "2", "--hang-timeout", "1") as server:
        hung, other = frontends(server)
        hung.suspend()
        assert server.wait_for_event("front end died")["pid"] == hung.pid
        server.process.kill()
        wait_for(lambda: not other.is_running() or other.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("gpus", "cores", "gigabytes", "count"),
    [(0, 64, 64, 1), (1, 2, 64, 1), (1, 4, 64, 2), (1, 16, 64, 4), (8, 96, 8, 8)],
)
def test_the_default_count_suits_the_machine(gpus, cores, gigabytes, count):
    assert sizing.count(gpus, cores, gigabytes << 30) == count


@pytest.mark.parametrize(("cores", "gigabytes", "count"), [(2, 8, 1), (4, 8, 2), (64, 8, 4), (64, 2, 2)])
def test_tensor_models_get_a_front_end_for_every_two_cores(cores, gigabytes, count):
    assert sizing.count(0, cores, gigabytes << 30, has_tensor_models=True) == count
