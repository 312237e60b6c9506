"""The Prometheus rules and the Grafana dashboard, held against promtool and a real server's metrics."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.balancer import ROOT
from tests.serving.support import ENDLESS, stream
from tests.support.checkpoints import add_model
from tests.support.server import serve

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/seqserve.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
METRIC = re.compile(r"seqserve_\w+")


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """The label names of each series that a server shows after a load, a flag and an eviction."""
    store = tmp_path_factory.mktemp("store")
    add_model(store)
    with serve(store, "--load", "on_demand", "--idle-unload", "0.5", "--result-cache", "1MiB") as server:
        server.http.post("/v1/translate", json={"text": "It costs 250 euros.", "target": "de"}).raise_for_status()
        server.wait_for_event("model evicted")
        with stream(server, ENDLESS) as events:
            next(events)
            families = text_string_to_metric_families(server.http.get("/metrics").text)
    found = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    # These have no samples without a GPU.
    source = "".join(path.read_text() for path in (ROOT / "service/seqserve/telemetry").glob("*.py"))
    return found | {f"seqserve_{name}": {"gpu"} for name in re.findall(r"gpu_\w+_(?:bytes|ratio)", source)}


def test_every_query_names_real_metrics_and_labels(labels):
    queries = [f"{target['expr']} {target['legendFormat']}" for target in TARGETS]
    queries += [rule["expr"] for rule in RULES if "up{" not in rule["expr"]]
    for query in queries:
        names = METRIC.findall(query)
        assert names
        assert set(names) <= set(labels), query
        grouped = ",".join(re.findall(r"\b(?:by|on) \((.*?)\)", query))
        used = re.findall(r"\w+", grouped) + re.findall(r'(\w+)=~?"', query) + re.findall(r"{{(\w+)}}", query)
        assert all(set(used) - {"instance"} <= labels[name] for name in names), query


@pytest.mark.parametrize("file", ["kubernetes/base/server.yaml", "kubernetes/prometheus-adapter.yaml"])
def test_autoscaling_reads_a_real_gauge(labels, file):
    assert METRIC.findall((DEPLOY / file).read_text()) == ["seqserve_queue_depth"]
    assert "seqserve_queue_depth" in labels


def test_the_dashboard_shows_every_metric(labels):
    def families(names):
        return {re.sub("_(bucket|sum|count)$", "", name) for name in names if not name.endswith("_created")}

    shown = METRIC.findall(" ".join(target["expr"] for target in TARGETS))
    assert families(shown) == families(filter(METRIC.match, labels))


def test_every_alert_has_a_case_in_which_it_fires():
    fired = re.findall(r'alertname="(\w+)"', (DEPLOY / "prometheus/alerts.test.yml").read_text())
    assert set(fired) == {rule["alert"] for rule in RULES}


@pytest.mark.deployment
@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_the_configuration_and_the_alerts_fire_when_they_should(command):
    subprocess.run(["promtool", *command.split()], cwd=DEPLOY / "prometheus", check=True)


@pytest.mark.deployment
def test_the_dashboards_queries_are_valid_promql(tmp_path):
    rules = [
        {"record": f"query_{index}", "expr": target["expr"].replace("$__rate_interval", "1m").replace("$model", ".*")}
        for index, target in enumerate(TARGETS)
    ]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yml"], check=True)
