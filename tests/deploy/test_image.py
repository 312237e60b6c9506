"""What the Dockerfile declares, and its health check. `make check-image` and `check-image-cuda` run it."""

import os
import subprocess
import sys

import pytest
import trustme

from benchmarks.balancer import ROOT
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for


def instructions(target):
    """The instructions that build a target, as (keyword, the rest)."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    stages, stage = {}, []
    for keyword, _, rest in (line.partition(" ") for line in lines if line and not line.startswith("#")):
        if keyword == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, []))
        else:
            stage.append((keyword, rest))
    return stages[target]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_image_runs_unprivileged_with_a_health_check_and_its_store_outside(target):
    last = dict(instructions(target))
    assert last["USER"] == "10001:10001"
    assert "healthcheck.py" in last["HEALTHCHECK"]
    assert (last["ENTRYPOINT"], last["CMD"]) == ('["seqserve"]', '["serve"]')
    assert f"SEQSERVE_STORE={last['VOLUME']}" in " ".join(rest for _, rest in instructions(target))


def test_the_cuda_image_finds_the_driver_where_gke_mounts_it():
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in " ".join(rest for _, rest in instructions("cuda")).split()


def test_the_build_context_holds_only_files_that_are_named():
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    assert all((ROOT / pattern[1:]).exists() for pattern in patterns if pattern.startswith("!"))


def test_the_health_check_follows_readiness_over_tls(tmp_path):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("service.example").private_key_and_cert_chain_pem.write_to_path(pem)
    variables = {"SEQSERVE_TLS_CERT": str(pem), "SEQSERVE_TLS_KEY": str(pem)}
    (store := tmp_path / "store").mkdir()
    with serve(store, "--poll-interval", "0.1", env=variables) as server:
        variables["SEQSERVE_HTTP_PORT"] = server.url.rpartition(":")[2]

        def check():
            command = [sys.executable, ROOT / "deploy/healthcheck.py"]
            result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
            return result.returncode, result.stderr

        assert check() == (1, "")
        add_model(store)
        wait_for(lambda: check() == (0, ""), "health")
