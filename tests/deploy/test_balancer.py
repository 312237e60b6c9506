"""The shipped HAProxy configuration in front of two real replicas."""

import json
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx
import pytest
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from benchmarks.balancer import HOSTS, balance
from benchmarks.traffic import WAYS, Client, Question, traffic
from tests.support.checkpoints import SENTENCES, add_model
from tests.support.server import wait_for

pytestmark = pytest.mark.deployment

QUESTIONS = [Question(text, beams) for text in SENTENCES[:4] for beams in (1, 2)]
ENDLESS = {"input": ["Hello!"] * 2000, "min_new_tokens": 500, "max_new_tokens": 500}


def answers(client, way):
    return {question: getattr(client, way)(question)[1] for question in QUESTIONS}


class Cluster:
    def __init__(self, stack, store):
        self.balancer = stack.enter_context(balance())
        self.before_any_replica = self.balancer.answers("/v1/models")
        self.replicas = {}
        self._stack, self._store = stack, store
        for host in HOSTS:
            self.start(host)
        direct = self.replicas[HOSTS[0]]
        with closing(Client(direct.url, direct.grpc_address)) as client:
            self.answers = answers(client, "http")

    def start(self, host):
        self.replicas[host] = self._stack.enter_context(self.balancer.replica(host, self._store))
        self.balancer.wait_for_traffic(self.replicas[host])

    def metric(self, name, **labels):
        return [replica.metric(name, **labels) for replica in self.replicas.values()]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_model(store)
    with ExitStack() as stack:
        yield Cluster(stack, store)


@pytest.fixture
def client(cluster):
    with closing(Client(cluster.balancer.url, cluster.balancer.grpc_address)) as client:
        yield client


def test_without_a_replica_the_error_has_the_servers_form(cluster):
    assert (cluster.before_any_replica.status_code, cluster.before_any_replica.json()["code"]) == (503, "unavailable")


@pytest.mark.parametrize("way", WAYS)
def test_the_calls_of_one_connection_reach_both_replicas(cluster, client, way):
    before = cluster.metric("requests_total")
    assert answers(client, way) == cluster.answers
    assert all(now > then for now, then in zip(cluster.metric("requests_total"), before, strict=True))


def test_a_two_way_grpc_stream_is_answered_while_it_is_open(cluster):
    questions = queue.SimpleQueue()
    questions.put(ServerReflectionRequest(list_services=""))
    with grpc.insecure_channel(cluster.balancer.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        replies = ServerReflectionStub(channel).ServerReflectionInfo(iter(questions.get, None), timeout=20)
        services = next(replies).list_services_response.service
        questions.put(None)
    assert "seqserve.v1.Inference" in [service.name for service in services]


def test_a_body_larger_than_the_balancers_buffer_passes(cluster):
    request = {"input": [SENTENCES[2]] * 400, "max_new_tokens": 1}
    reply = httpx.post(f"{cluster.balancer.url}/v1/generate", json=request, timeout=120, trust_env=False)
    assert len(reply.json()["outputs"]) == 400


def test_events_pass_at_once_and_a_busy_replica_is_spared_until_its_client_leaves(cluster, client):
    url = f"{cluster.balancer.url}/v1/generate"
    with httpx.stream("POST", url, json=ENDLESS | {"stream": True}, timeout=120, trust_env=False) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: delta"
        busy, _ = sorted(cluster.replicas.values(), key=lambda replica: -replica.metric("active_rows"))
        before = busy.metric("requests_total", code="ok")
        answers(client, "http")
        assert busy.metric("requests_total", code="ok") == before
    wait_for(lambda: busy.metric("requests_total", code="cancelled"), "the stream to be cancelled")


def test_a_request_whose_client_leaves_is_cancelled(cluster):
    wait_for(lambda: not any(cluster.metric("active_rows")), "idle replicas")
    before = cluster.metric("requests_total", code="cancelled")
    with closing(HTTPConnection("127.0.0.1", cluster.balancer.http_port)) as connection:
        connection.request("POST", "/v1/generate", json.dumps(ENDLESS), {"content-type": "application/json"})
        wait_for(lambda: any(cluster.metric("active_rows")), "the request to start")
    wait_for(lambda: cluster.metric("requests_total", code="cancelled") != before, "the request to be cancelled")


def test_a_glossary_is_stored_once_though_its_replica_dies_before_the_answer(cluster):
    replica, attempts = cluster.replicas[HOSTS[0]], []

    class Dying(BaseHTTPRequestHandler):
        """Passes requests on to a real replica, and drops the answer to every other one."""

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            attempts.append(replica.http.post(self.path, content=body, headers=dict(self.headers)).json()["id"])
            if len(attempts) % 2 == 0:
                self.do_GET()

    with balance() as balancer, ThreadingHTTPServer((HOSTS[0], balancer.http_port), Dying) as dying:
        threading.Thread(target=dying.serve_forever, daemon=True).start()
        try:
            wait_for(lambda: balancer.answers().is_success, "HAProxy to find the replica")
            for _ in range(2):
                reply = httpx.post(f"{balancer.url}/v1/glossaries", json={"entries": {"a": "b"}}, trust_env=False)
                assert reply.status_code == 200
        finally:
            dying.shutdown()
    stored = [each["id"] for each in replica.http.get("/v1/glossaries").json()["glossaries"]]
    assert (len(attempts), stored) == (4, attempts[::2])


def test_curl_and_the_playground_pass_and_another_origins_page_does_not(cluster):
    url = cluster.balancer.url

    def status(**headers):
        body = json.dumps({"input": "a", "max_new_tokens": 1})
        return httpx.post(f"{url}/v1/generate", content=body, headers=headers, trust_env=False).status_code

    assert [status(), status(origin=url), status(origin="http://other.example")] == [200, 200, 403]
    assert status(host="other.example") == 403


def test_a_rolling_restart_loses_nothing(cluster):
    balancer = cluster.balancer
    with traffic(balancer.url, balancer.grpc_address, QUESTIONS, lambda _: cluster.answers) as tally:
        for host in HOSTS:
            cluster.replicas[host].process.terminate()
            assert cluster.replicas[host].process.wait(40) == 0
            cluster.start(host)
    assert (tally.lost, tally.wrong, set(tally.by_way())) == ([], [], set(WAYS))


def test_a_killed_replicas_unanswered_requests_go_to_the_other(cluster, client):
    doomed = cluster.replicas[HOSTS[0]].process
    doomed.send_signal(signal.SIGSTOP)  # so that it holds requests when it dies
    with ThreadPoolExecutor(len(WAYS)) as threads:
        asking = [threads.submit(answers, client, way) for way in WAYS]
        assert wait(asking, timeout=2).not_done
        doomed.kill()
        assert [each.result() for each in asking] == [cluster.answers] * len(WAYS)
    doomed.wait()
    cluster.start(HOSTS[0])
