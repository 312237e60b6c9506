"""docker-compose.yml, as Compose itself reads it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.balancer import ROOT
from seqserve.contracts.settings import Settings

pytestmark = pytest.mark.deployment


def services(*profiles, **variables):
    command = ["docker-compose", *(f"--profile={name}" for name in profiles), "config", "--format=json"]
    output = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables})
    return json.loads(output)["services"]


def test_one_command_exports_once_and_starts_replicas_behind_the_balancer():
    found = services(MODEL="google/flan-t5-small", REPLICAS="3")
    assert set(found) == {"export", "seqserve", "balancer"}
    assert found["export"]["command"][:2] == ["export", "google/flan-t5-small"]
    assert found["seqserve"]["depends_on"]["export"]["condition"] == "service_completed_successfully"
    assert found["seqserve"]["deploy"]["replicas"] == 3
    assert "ports" not in found["seqserve"], "a published port would stop the service from scaling"


@pytest.mark.parametrize(
    ("profile", "added"), [("gpu", {"export-gpu", "seqserve-gpu"}), ("monitoring", {"prometheus", "grafana"})]
)
def test_profiles_add_their_services(profile, added):
    assert set(services(profile)) - set(services()) == added


@pytest.mark.parametrize(
    ("name", "variables", "precision"),
    [
        ("seqserve", {}, "float32"),
        ("seqserve-gpu", {}, "float16"),
        ("seqserve-gpu", {"PRECISION": "float32"}, "float32"),
    ],
)
def test_a_replica_waits_for_the_one_export_into_its_store(name, variables, precision):
    found = services("gpu", **variables)
    mounts = {key: mount for key in found for mount in found[key]["volumes"] if mount["target"] == "/models"}
    [writer] = (key for key in mounts if mounts[key]["source"] == mounts[name]["source"] and key != name)
    assert found[writer]["command"][-2:] == ["--precision", precision]
    assert found[name]["depends_on"][writer]["condition"] == "service_completed_successfully"


def test_every_mounted_file_and_build_target_exists():
    found = services("*").values()
    mounted = [Path(mount["source"]) for service in found for mount in service["volumes"] if mount["type"] == "bind"]
    assert len(mounted) == 3
    assert all(path.exists() for path in mounted)
    stages = re.findall(r"^FROM base AS (\w+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert {service["build"]["target"] for service in found if "build" in service} == set(stages)


def test_replicas_share_a_writable_data_folder_beside_the_read_only_store():
    for name, store in (("seqserve", "models"), ("seqserve-gpu", "gpu-models")):
        replica = services("gpu")[name]
        mounts = {mount["target"]: (mount.get("source"), mount.get("read_only", False)) for mount in replica["volumes"]}
        assert mounts[replica["environment"]["SEQSERVE_DATA_DIR"]] == ("data", False)
        assert mounts["/models"] == (store, True)


def test_nothing_is_published_beyond_loopback_by_default():
    ports = [port for service in services("*").values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.mark.parametrize("name", ["seqserve", "seqserve-gpu"])
def test_replicas_can_be_found_and_have_time_to_drain(name):
    replica = services("gpu")[name]
    assert replica["networks"]["default"]["aliases"] == ["replicas"]
    settings = Settings(host="0.0.0.0")
    assert int(replica["stop_grace_period"].removesuffix("s")) > settings.pause_before_drain + settings.drain_timeout
