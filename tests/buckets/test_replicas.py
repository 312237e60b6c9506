"""Replicas that follow a real S3 server. SEQSERVE_TEST_OUTAGE sets the seconds for which it is away."""

import json
import os
import shutil
import time
from contextlib import ExitStack
from functools import partial

import pytest

from seqserve.buckets import publishing
from seqserve.buckets.client import Bucket
from seqserve.contracts.addresses import locate
from tests.serving.support import SHORT, describe, traffic
from tests.support.checkpoints import SENTENCES, exported
from tests.support.s3 import s3_server
from tests.support.server import serve, wait_for

pytestmark = pytest.mark.deployment

STORE = "s3://models/live"


def test_a_good_version_takes_over_a_spoilt_one_does_not_and_an_outage_loses_no_request(tmp_path, monkeypatch):
    def replica(name):
        return serve(STORE, "--poll-interval", "0.2", "--data-dir", str(tmp_path / name), env=s3.env)

    def generate(server, **fields):
        return server.http.post("/v1/generate", json=SHORT | fields).raise_for_status().json()

    def upload(number, family):
        for path in sorted(exported(family).iterdir(), reverse=True):
            bucket.upload(f"m/{number}/{path.name}", path)

    def everywhere(condition):
        wait_for(lambda: all(map(condition, replicas)))

    with s3_server(tmp_path) as s3, ExitStack() as stack:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        bucket = Bucket(locate(STORE))
        upload(1, "t5")
        replicas = [stack.enter_context(replica(name)) for name in "ab"]
        outputs = generate(replicas[0], input=SENTENCES)["outputs"]
        lines = (SHORT | {"input": x, "reference": y["text"]} for x, y in zip(SENTENCES, outputs, strict=True))
        (tmp_path / "examples").write_text("\n".join(map(json.dumps, lines)))
        bucket.upload("m/examples.jsonl", tmp_path / "examples")

        with traffic(lambda: [generate(each)["version"] for each in replicas], clients=1) as served:
            upload(2, "t5")
            everywhere(lambda each: generate(each)["version"] == "2")
            # The export comes last, since SeaweedFS holds a conditional write for its first seconds.
            spoilt = partial(shutil.copytree, exported("flan-t5"), dirs_exist_ok=True)
            assert publishing.write(bucket.address, "m", spoilt, None) == 3
            everywhere(lambda each: describe(each, "m")["versions"][-1]["held_back"])
            s3.is_cut = True
            ends_at = time.monotonic() + float(os.environ.get("SEQSERVE_TEST_OUTAGE", 0))
            everywhere(lambda each: not each.metric("store_reachable") and time.monotonic() > ends_at)
            assert generate(replicas[0], version="3")["version"] == "3"
            s3.is_cut = False
            everywhere(lambda each: each.metric("store_reachable"))
        print(f"{2 * len(served)} requests")
        assert [each for each in served if isinstance(each, Exception)] == []
        assert {version for each in served for version in each} == {"1", "2"}

        stack.close()
        s3.is_cut = True
        with replica("b") as restarted:
            assert generate(restarted)["version"] == "2"
