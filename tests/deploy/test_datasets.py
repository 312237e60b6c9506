"""One Parquet file gives the same rows behind HAProxy and on Ray as one request does, with a process killed midway."""

import io
import json
import os
import tempfile
from contextlib import ExitStack, suppress
from unittest import mock

import httpx
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqserve
from benchmarks.balancer import HOSTS, balance
from seqserve.cli.run import ray_session
from tests.jobs.support import OPTIONS, generated, jsonl, numbered, outputs
from tests.serving.support import Faults
from tests.support import warm
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for

pytestmark = pytest.mark.deployment

ROWS = numbered(600)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    add_model(folder / "store")
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "in.parquet")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    with seqserve.open(folder / "store", workers=1) as models:
        return generated(models, ROWS)


def test_a_job_behind_haproxy_outlives_its_replica(folder, expected, tmp_path):
    faults = Faults(tmp_path)
    with ExitStack() as stack, faults.on("slow"):
        balancer = stack.enter_context(balance())
        flags = "--http-port", str(balancer.http_port), "--grpc-port", "0", "--data-dir", str(tmp_path / "data")
        replicas = [stack.enter_context(serve(folder / "store", "--host", at, *flags, env=faults.env)) for at in HOSTS]
        http = stack.enter_context(httpx.Client(base_url=balancer.url, timeout=60, trust_env=False))
        wait_for(lambda: http.get("/v1/jobs").is_success, "HAProxy to find a replica")
        fields, file = {"task": "generate", "options": json.dumps(OPTIONS)}, (folder / "in.parquet").read_bytes()
        path = "/v1/jobs/" + http.post("/v1/jobs", data=fields, files={"file": file}).json()["id"]
        holder = wait_for(lambda: [each for each in replicas if each.metric("job_rows_total")], "a first batch")[0]
        holder.process.kill()
        faults.release("slow")
        wait_for(lambda: http.get(path).json().get("state") == "done", "the job")
        assert outputs(pq.read_table(io.BytesIO(http.get(f"{path}/result").content)).to_pylist()) == expected
        assert 0 < sum(each.metric("job_rows_total") for each in replicas if each is not holder) < len(ROWS)


@pytest.fixture(scope="module")
def ray_faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def cluster(ray_faults):
    """Two nodes on loopback. `ray_session` says what keeps them from reaching anything else."""
    variables = {"RAY_AUTH_MODE": "disabled", **ray_faults.env}
    with ExitStack() as stack:
        variables["RAY_TMPDIR"] = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(ray_session.private())
        from ray.cluster_utils import Cluster

        stack.callback((cluster := Cluster(shutdown_at_exit=False, enable_token_auth=False)).shutdown)
        prompt = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 500,
            "health_check_failure_threshold": 3,
        }
        cluster.add_node(**ray_session.PRIVATE_NODE, no_monitor=True, include_log_monitor=False, _system_config=prompt)
        cluster.add_node(**ray_session.PRIVATE_NODE)
        yield cluster


def on_ray(cluster, folder, source, output):
    options = "--set", "max_new_tokens=4", "--model-store", folder / "store", "--ray", cluster.address
    return "run", "generate", source, "--output", output, *options


def test_ray_loses_no_row_with_a_node(cluster, ray_faults, folder, expected, tmp_path):
    [doomed] = cluster.worker_nodes
    raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
    journal = tmp_path / ".out.parquet.rows"

    def has_a_model():
        with suppress(psutil.Error):
            return any("seqserve.worker.loop" in each.cmdline() for each in raylet.children(recursive=True))

    with ray_faults.on("slow"):
        arguments = *on_ray(cluster, folder, folder / "in.parquet", tmp_path / "out.parquet"), "--batch-size", "2"
        process = warm.start(arguments, {}, None, None, cold=True)
        try:
            wait_for(lambda: has_a_model() and journal.stat().st_size, "both nodes to work", 120)
            assert 2 * journal.read_bytes().count(b"\n") < len(ROWS)
            cluster.remove_node(doomed, allow_graceful=False)
            ray_faults.release("slow")
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert outputs(pq.read_table(tmp_path / "out.parquet").to_pylist()) == expected


def test_ray_reads_and_writes_addresses(cluster, folder, expected, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_bytes(jsonl(ROWS[:9]))
    (tmp_path / "in/b.jsonl").write_bytes(jsonl([*ROWS[9:20], {"id": 20, "input": 7}]))
    done = warm.run(*on_ray(cluster, folder, (tmp_path / "in").as_uri(), f"{tmp_path.as_uri()}/out/"))
    assert done.stderr.endswith("0 flagged, 1 failed.\n") and "must hold text" in done.stderr, done.stderr
    assert outputs(pq.read_table(tmp_path / "out").to_pylist()) == [*expected[:20], (20, None)]
