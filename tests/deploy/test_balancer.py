"""The shipped HAProxy configuration in front of two real replicas."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.support.balancer import HOSTS, balance
from tests.support.checkpoints import SENTENCES, add_model
from tests.support.server import wait_for
from tests.support.traffic import WAYS, Client, Question, traffic

pytestmark = pytest.mark.deployment

QUESTIONS = [Question(text, beams) for text in SENTENCES[:4] for beams in (1, 2)]
ENDLESS = {"input": ["Hello!"] * 2000, "min_new_tokens": 500, "max_new_tokens": 500}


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
            self.answers = {question: client.http(question)[1] for question in QUESTIONS}

    def start(self, host):
        self.replicas[host] = self._stack.enter_context(self.balancer.replica(host, self._store))
        self.balancer.wait_for_traffic(self.replicas[host])

    def metric(self, name):
        return [replica.metric(name) for replica in self.replicas.values()]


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
    assert {question: getattr(client, way)(question)[1] for question in QUESTIONS} == cluster.answers
    assert all(now > then for now, then in zip(cluster.metric("requests_total"), before, strict=True))


def test_events_pass_at_once_and_a_busy_replica_is_spared_until_its_client_leaves(cluster, client):
    url = f"{cluster.balancer.url}/v1/generate"
    with httpx.stream("POST", url, json=ENDLESS | {"stream": True}, timeout=120, trust_env=False) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: delta"
        busy, _ = sorted(cluster.replicas.values(), key=lambda replica: -replica.metric("active_rows"))
        before = busy.metric("requests_total", code="ok")
        for question in QUESTIONS:
            client.http(question)
        assert busy.metric("requests_total", code="ok") == before
    wait_for(lambda: busy.metric("requests_total", code="cancelled"), "the stream to be cancelled")


def test_a_request_whose_client_leaves_is_cancelled(cluster):
    def cancelled():
        return sum(replica.metric("requests_total", code="cancelled") for replica in cluster.replicas.values())

    before = cancelled()
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{cluster.balancer.url}/v1/generate", json=ENDLESS, timeout=1, trust_env=False)
    wait_for(lambda: cancelled() > before, "the request to be cancelled")


def test_a_rolling_restart_loses_nothing(cluster):
    balancer = cluster.balancer
    with traffic(balancer.url, balancer.grpc_address, QUESTIONS, lambda _: cluster.answers) as tally:
        for host in HOSTS:
            cluster.replicas[host].process.terminate()
            assert cluster.replicas[host].process.wait(40) == 0
            cluster.start(host)
    assert (tally.lost, tally.wrong, set(tally.by_way())) == ([], [], set(WAYS))


def test_requests_avoid_a_killed_replica_before_its_checks_have_failed(cluster, client):
    cluster.replicas[HOSTS[0]].process.kill()
    cluster.replicas[HOSTS[0]].process.wait()
    with ThreadPoolExecutor() as threads:
        texts = threads.map(lambda way: [getattr(client, way)(question)[1] for question in QUESTIONS], WAYS)
        assert list(texts) == [list(cluster.answers.values())] * len(WAYS)
    cluster.start(HOSTS[0])
