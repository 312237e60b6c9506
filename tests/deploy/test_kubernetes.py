"""The Kubernetes manifests, judged by a real API server on loopback. No pod is started."""

import json
import os
import secrets
import subprocess

import pytest
import yaml

from benchmarks.balancer import ROOT, free_ports, running
from seqserve.app.frontends import sizing
from seqserve.contracts.settings import Settings
from tests.support.server import wait_for

pytestmark = pytest.mark.deployment

MANIFESTS = ROOT / "deploy/kubernetes"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl against a private cluster, in a namespace that admits only pods of the `restricted` standard."""
    folder = tmp_path_factory.mktemp("cluster")
    client, peer, port = free_ports(3)
    client_url, peer_url = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem", "2048"], check=True)
    config = {
        "clusters": [
            {
                "name": "test",
                "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"},
            }
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    etcd = f"""etcd --listen-client-urls={client_url} --advertise-client-urls={client_url} --listen-peer-urls={peer_url}
        --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"""
    api_server = f"""kube-apiserver --etcd-servers={client_url} --secure-port={port} --cert-dir=.
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --token-auth-file=tokens.csv --service-account-issuer=https://localhost --service-account-key-file=key.pem
        --service-account-signing-key-file=key.pem --disable-admission-plugins=ServiceAccount"""

    def run(*arguments, manifest=None):
        command = ["kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", *arguments]
        return subprocess.run(command, cwd=folder, input=manifest, capture_output=True, text=True)

    with running(etcd.split(), cwd=folder), running(api_server.split(), cwd=folder):
        wait_for(lambda: run("get", "--raw=/readyz").returncode == 0, "the API server")
        run("create", "namespace", "test").check_returncode()
        run("label", "namespace", "test", "pod-security.kubernetes.io/enforce=restricted").check_returncode()
        yield run


def built(overlay):
    documents = yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", MANIFESTS / overlay]))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


def objections(kubectl, documents):
    """The API server's errors and warnings."""
    result = kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", manifest=yaml.safe_dump_all(documents))
    assert result.returncode == 0 or result.stderr
    return result.stderr


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}


@pytest.mark.parametrize("overlay", ["base", "gpu", "bucket"])
def test_the_api_server_accepts_every_object_and_every_pod(kubectl, overlay):
    objects = built(overlay).values()
    pods = [pod(item["spec"]["template"]["spec"]) for item in objects if item["kind"] == "Deployment"]
    assert objections(kubectl, [*objects, *pods]) == ""


def test_the_api_server_would_notice_a_misspelt_field(kubectl):
    deployment = built("base")["Deployment", "seqserve"]
    deployment["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    assert "readynessProbe" in objections(kubectl, [deployment])


def test_the_kserve_runtime_makes_a_valid_pod(kubectl):
    runtime = yaml.safe_load((MANIFESTS / "kserve.yaml").read_text())
    assert objections(kubectl, [pod({"containers": runtime["spec"]["containers"]})]) == ""


def test_each_service_and_budget_selects_one_deployment():
    objects = built("base")
    labels = {
        name: item["spec"]["template"]["metadata"]["labels"]
        for (kind, name), item in objects.items()
        if kind == "Deployment"
    }
    for key, expected in {
        ("Service", "seqserve"): "seqserve-balancer",
        ("Service", "seqserve-replicas"): "seqserve",
        ("PodDisruptionBudget", "seqserve"): "seqserve",
        ("PodDisruptionBudget", "seqserve-balancer"): "seqserve-balancer",
    }.items():
        selector = objects[key]["spec"]["selector"]
        wanted = selector.get("matchLabels", selector).items()
        assert [name for name in labels if wanted <= labels[name].items()] == [expected]


def test_the_grace_period_covers_the_drain():
    spec = built("base")["Deployment", "seqserve"]["spec"]["template"]["spec"]
    settings = Settings(host="0.0.0.0")
    assert spec["terminationGracePeriodSeconds"] > settings.pause_before_drain + settings.drain_timeout


def test_each_server_has_a_budget_well_below_its_containers_limit():
    specs = [built(overlay)["Deployment", "seqserve"]["spec"]["template"]["spec"] for overlay in ("base", "gpu")]
    for spec in [*specs, yaml.safe_load((MANIFESTS / "kserve.yaml").read_text())["spec"]]:
        [server] = spec["containers"]
        [budget] = (variable["value"] for variable in server["env"] if variable["name"] == "SEQSERVE_MEMORY")
        limit = int(server["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
        assert 0.7 * limit < Settings(memory=budget).memory < 0.85 * limit


def test_the_data_component_gives_all_pods_one_writable_folder(kubectl, tmp_path):
    base, data = (os.path.relpath(MANIFESTS / name, tmp_path) for name in ("base", "data"))
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": [base], "components": [data]}))
    objects = built(tmp_path)
    spec = objects["Deployment", "seqserve"]["spec"]["template"]["spec"]
    assert objections(kubectl, [*objects.values(), pod(spec)]) == ""
    [server] = spec["containers"]
    variables = {variable["name"]: variable["value"] for variable in server["env"]}
    assert "SEQSERVE_MEMORY" in variables
    assert {"name": "data", "mountPath": variables["SEQSERVE_DATA_DIR"]} in server["volumeMounts"]
    assert objects["PersistentVolumeClaim", "seqserve-data"]["spec"]["accessModes"] == ["ReadWriteMany"]


def test_the_bucket_overlay_needs_no_shared_volume_and_its_mirror_fits_its_own():
    spec = built("bucket")["Deployment", "seqserve"]["spec"]["template"]["spec"]
    [server] = spec["containers"]
    settings = Settings(**{each["name"].removeprefix("SEQSERVE_").lower(): each["value"] for each in server["env"]})
    [mount] = (each for each in server["volumeMounts"] if each["mountPath"] == str(settings.mirror_dir))
    volumes = {each["name"]: each["emptyDir"] for each in spec["volumes"]}
    assert settings.store.startswith("s3://")
    assert not spec.get("initContainers")
    assert not mount.get("readOnly")
    assert settings.max_mirror_bytes < int(volumes[mount["name"]]["sizeLimit"].removesuffix("Gi")) << 30


def test_the_gpu_overlay_asks_for_a_gpu_and_the_cuda_image():
    [server] = built("gpu")["Deployment", "seqserve"]["spec"]["template"]["spec"]["containers"]
    assert (server["image"], server["resources"]["limits"]["nvidia.com/gpu"]) == ("seqserve:cuda", 1)


def test_a_gpu_pod_has_room_for_four_front_ends():
    [server] = built("gpu")["Deployment", "seqserve"]["spec"]["template"]["spec"]["containers"]
    [budget] = (variable["value"] for variable in server["env"] if variable["name"] == "SEQSERVE_MEMORY")
    requests, limits = server["resources"]["requests"], server["resources"]["limits"]
    assert requests["cpu"] == limits["cpu"]
    assert sizing.count(limits["nvidia.com/gpu"], int(limits["cpu"]), Settings(memory=budget).memory) == 4


def test_a_gpu_pod_exports_the_same_model_in_float16():
    [base], [gpu] = (
        built(overlay)["Deployment", "seqserve"]["spec"]["template"]["spec"]["initContainers"]
        for overlay in ("base", "gpu")
    )
    assert gpu == base | {"image": "seqserve:cuda", "args": [*base["args"], "--precision", "float16"]}


def test_a_rollout_needs_no_spare_gpu_and_leaves_a_pod_serving():
    objects = built("gpu")
    rollout = objects["Deployment", "seqserve"]["spec"]["strategy"]["rollingUpdate"]
    assert rollout["maxSurge"] == 0
    assert 0 < rollout["maxUnavailable"] < objects["HorizontalPodAutoscaler", "seqserve"]["spec"]["minReplicas"]
