"""One Parquet file gives the same rows behind HAProxy and on Ray as one request does, with a process killed midway."""

import io
import json
import os
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import httpx
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import seqserve
from benchmarks.balancer import HOSTS, balance
from seqserve.cli.run import ray_session
from tests.jobs.support import OPTIONS, generated, jsonl, numbered, outputs
from tests.serving.support import Faults
from tests.support import warm
from tests.support.checkpoints import add_model
from tests.support.s3 import KEY, SECRET, s3_server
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


class Lake:
    """With an endpoint and a region in its addresses, Arrow asks no other host."""

    def __init__(self, endpoint):
        self._options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
        self.files = fs.FileSystem.from_uri(self.address(""))[0]

    def address(self, path):
        return f"s3://models/{path}?{self._options}"

    def put(self, path, content):
        with self.files.open_output_stream(f"models/{path}") as file:
            file.write(content)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as relay, mock.patch.dict(os.environ, relay.env):
        yield Lake(relay.env["AWS_ENDPOINT"].removeprefix("http://"))


@pytest.fixture(scope="module")
def cluster(ray_faults, s3):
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


@contextmanager
def running(arguments, log=None):
    """The command, which is killed at the end."""
    process = warm.start(arguments, {}, None, log, cold=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait(60)


def test_ray_loses_no_row_with_the_command_or_with_a_node(cluster, ray_faults, folder, expected, tmp_path):
    [doomed] = cluster.worker_nodes
    raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
    journal = tmp_path / ".out.parquet.rows"

    def has_a_model():
        with suppress(psutil.Error):
            return any("seqserve.worker.loop" in each.cmdline() for each in raylet.children(recursive=True))

    def kept():
        return 2 * journal.read_bytes().count(b"\n") if journal.exists() else 0

    arguments = *on_ray(cluster, folder, folder / "in.parquet", tmp_path / "out.parquet"), "--batch-size", "2"
    with ray_faults.on("slow"), (tmp_path / "log").open("w") as log:
        with running(arguments):
            wait_for(kept, "the first rows", 120)
        wait_for(lambda: not has_a_model(), "Ray to end the killed command's actors")
        first = kept()
        with running(arguments, log) as process:
            wait_for(lambda: has_a_model() and kept() > first, "both nodes to work", 120)
            assert kept() < len(ROWS)
            cluster.remove_node(doomed, allow_graceful=False)
            ray_faults.release("slow")
            assert process.wait(120) == 0
    assert f"Going on after the {first} rows" in (tmp_path / "log").read_text()
    assert outputs(pq.read_table(tmp_path / "out.parquet").to_pylist()) == expected


def test_a_killed_run_into_a_bucket_does_only_the_rest(cluster, ray_faults, s3, folder, expected):
    def parts():
        listed = bucket.get_file_info(fs.FileSelector("models/out", allow_not_found=True))
        return {each.base_name: each.mtime_ns for each in listed if each.extension == "parquet"}

    bucket, address, put = s3.files, s3.address, s3.put
    pq.write_table(pa.Table.from_pylist(ROWS[:500]), "models/in/a=x%2Fy/0.parquet", filesystem=bucket)
    put("in/b.jsonl", jsonl([*ROWS[500:], {"id": 600, "input": 7}]))
    arguments = *on_ray(cluster, folder, address("in/"), address("out/")), "--batch-size", "2"
    with ray_faults.on("slow"), running(arguments):
        wait_for(lambda: len(parts()) > 2, "some parts", 120)
    (torn, _), *kept = sorted(parts().items())
    put(f"out/{torn}", b"PAR1")
    assert "options have changed" in warm.run(*arguments, "--set", "num_beams=2").stderr
    done = warm.run(*arguments, "--batch-size", "64")
    assert "Going on after" in done.stderr and "must hold text" in done.stderr, done.stderr
    assert done.stderr.endswith("0 flagged, 1 failed.\n") and set(kept) < set(parts().items())
    rows = pq.read_table("models/out", filesystem=bucket).to_pylist()
    assert outputs(rows) == [*expected, (600, None)] and rows[0]["a"] == "x/y"
    assert bucket.get_file_info("models/out/_SUCCESS").is_file
    put("in/b.jsonl", jsonl(ROWS[:1]))
    assert "input has changed" in warm.run(*arguments).stderr
    put("out/notes.txt", b"Mine.")
    assert "other files" in warm.run(*arguments, "--restart").stderr and torn in parts()


def test_ray_reads_a_row_from_each_file_and_begins_again_when_asked(cluster, s3, folder, expected, tmp_path):
    source = s3.address("texts/").replace("//", f"//{KEY}:{SECRET}@", 1)
    for row in ROWS[:10]:
        s3.put(f"texts/{row['id']} é%.txt", row["input"].encode())
    (tmp_path / "out").mkdir()
    (tmp_path / "out/_seqserve.json").write_text('{"input": "another", "options": {}, "part_rows": 1}')
    (tmp_path / "out/part-000007-000000000000.parquet").touch()
    arguments = on_ray(cluster, folder, source, f"{tmp_path.as_uri()}/out/")
    assert warm.run(*arguments, "--restart").returncode == 0
    found = [(row["file"], row["output"]) for row in pq.read_table(tmp_path / "out").to_pylist()]
    assert found == [(f"s3://models/texts/{id}%20%C3%A9%25.txt", text) for id, text in expected[:10]]
    assert "has finished before" in warm.run(*arguments).stderr
