"""One Parquet file gives the same rows behind HAProxy as one request does, with a process killed midway."""

import io
import json
from contextlib import ExitStack

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqserve
from benchmarks.balancer import HOSTS, balance
from tests.jobs.support import OPTIONS, generated, numbered, outputs
from tests.serving.support import Faults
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
