"""The Dockerfile's own commands, run in an empty environment in place of a container."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import httpx
import pytest
import trustme

from tests.support.balancer import ROOT, free_ports, running
from tests.support.checkpoints import add_model, checkpoint
from tests.support.server import serve, wait_for


def instructions(target):
    """The instructions that build a target, as (keyword, the rest)."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    stages = {}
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
    assert f"SEQSERVE_STORE={last['VOLUME']}" in " ".join(rest for _, rest in instructions(target))


def test_the_build_context_is_exactly_what_is_copied():
    copied = {name for keyword, rest in instructions("cpu") if keyword == "COPY" for name in rest.split()[:-1]}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert {pattern[1:] for pattern in patterns if pattern.startswith("!")} == copied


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


def build(folder):
    """Follow the CPU target in a new virtual environment. Returns the variables that its processes would have."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    # What pip needs to reach its index is kept. The compiler is taken away.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SEQSERVE_", "PYTHON"))}
    variables["PATH"] = str(folder / "venv/bin")
    for keyword, rest in instructions("cpu"):
        if keyword == "COPY":
            *sources, destination = rest.split()
            for source in (ROOT / name for name in sources):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / destination)
        elif keyword in ("ENV", "ARG"):
            variables |= (pair.split("=", 1) for pair in shlex.split(rest))
        elif keyword == "RUN" and rest.startswith("pip"):  # the other one makes a user, which needs a container
            subprocess.run(rest, shell=True, cwd=folder, env=variables, check=True)
    return variables


@pytest.mark.deployment
@pytest.mark.timeout(900)
def test_the_cpu_image_installs_exports_serves_and_reports_its_health(tmp_path):
    variables = build(tmp_path)
    last = dict(instructions("cpu"))
    entrypoint, health_check = json.loads(last["ENTRYPOINT"]), json.loads(last["HEALTHCHECK"].partition("CMD")[2])
    http_port, grpc_port = free_ports(2)
    store = str(tmp_path / "models")
    variables |= {"SEQSERVE_HOST": "127.0.0.1", "SEQSERVE_STORE": store, "HF_HOME": str(tmp_path / "cache")}
    variables |= {"SEQSERVE_HTTP_PORT": str(http_port), "SEQSERVE_GRPC_PORT": str(grpc_port)}
    inside = {"cwd": tmp_path, "env": variables}
    shutil.rmtree(tmp_path / "service")  # so that only the installed package can be found

    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    assert subprocess.call(health_check, **inside) == 1
    subprocess.run([*entrypoint, "export", checkpoint("t5"), "--store", store], check=True, **inside)
    with running(entrypoint + json.loads(last["CMD"]), **inside) as server:
        wait_for(lambda: subprocess.call(health_check, **inside) == 0 or server.poll() is not None, "health")
        with httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=60, trust_env=False) as http:
            reply = http.post("/v1/translate", json={"text": "Where is the station?", "target": "de"})
            assert reply.raise_for_status().json()["usage"]["output_tokens"] > 0
            assert "<html" in http.get("/").text, "the playground's files are missing from the wheel"
        server.terminate()
        assert server.wait(40) == 0
