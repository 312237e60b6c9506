"""Hub ids, through the real hub client and a stand-in for the hub on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save

from seqserve.store.manifest import Manifest
from tests.support.checkpoints import checkpoint, exported

TOKEN = "a-test-token"
COMMITS = {"main": "a" * 40, "older": "b" * 40, "decoder-only": "c" * 40, "adapter": "d" * 40}


class Hub(BaseHTTPRequestHandler):
    """One private model, team/tiny."""

    def do_GET(self):
        listing = re.fullmatch(r"/api/models/team/tiny(?:/revision/([\w-]+))?\??.*", self.path)
        match = listing or re.fullmatch(r"/team/tiny/resolve/([\w-]+)/(.+)", self.path)
        if self.server.down:
            return self.answer(400, b"closed")
        if self.server.refusals and (self.command, self.path) not in self.server.refused:
            self.server.refused.add((self.command, self.path))
            return self.answer(self.server.refusals.pop(), b"", {"Retry-After": "0"})
        if self.headers["Authorization"] == "Bearer expired":
            return self.answer(401, b"", {"X-Error-Message": "Invalid credentials in Authorization header"})
        if not match or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        commit = COMMITS.get(match[1] or "main", match[1])
        if commit not in COMMITS.values():
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        folder = checkpoint("bart" if commit == COMMITS["older"] else "t5")
        files = {path.name: path.read_bytes() for path in folder.glob("*.*")} | {"pytorch_model.bin": b"unwanted"}
        if commit == COMMITS["decoder-only"]:
            files["config.json"] = b'{"model_type": "llama"}'
        if commit == COMMITS["adapter"]:
            weights = {"base_model.model.decoder.final_layer_norm.weight": np.ones(32, np.float32)}
            config = {"peft_type": "LORA", "base_model_name_or_path": "team/tiny", "revision": "main"}
            files = {"adapter_config.json": json.dumps(config).encode(), "adapter_model.safetensors": save(weights)}
        if listing:
            siblings = [{"rfilename": name} for name in files]
            return self.answer(200, json.dumps({"id": "team/tiny", "sha": commit, "siblings": siblings}).encode())
        body = files[match[2]]
        self.server.fetched.add(match[2])
        return self.answer(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


# The hub's client reads its address as it is imported, so the commands run in a process of their own. They share it.
COMMANDS = """
import contextlib, io, json, os, sys
import seqserve.cli
for line in sys.stdin:
    folder, os.environ["HF_TOKEN"], sys.argv[1:] = json.loads(line)
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            seqserve.cli.main()
        except SystemExit as ended:
            print(ended.code, file=err)
    print(json.dumps({"stdout": out.getvalue(), "stderr": err.getvalue()}), flush=True)
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The hub, and the process that runs commands against it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        variables |= {"HF_HOME": str(tmp_path_factory.mktemp("home")), "HF_HUB_OFFLINE": "0"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", COMMANDS], env=os.environ | variables, **pipes) as process:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield server, process
            server.shutdown()


@pytest.fixture
def hub(running, tmp_path):
    def export(*arguments, token=TOKEN):
        command = ["export", "team/tiny", "--cache-dir", str(tmp_path / "downloads"), *arguments]
        print(json.dumps([str(tmp_path), token, command]), file=process.stdin, flush=True)
        return SimpleNamespace(**json.loads(process.stdout.readline()))

    server, process = running
    server.export, server.fetched, server.down = export, set(), False
    server.refusals, server.refused = [], set()
    return server


def test_a_hub_id_is_fetched_by_revision_and_comes_from_the_cache_when_the_hub_is_down(hub, tmp_path):
    model = tmp_path / "model_store" / "tiny"
    hub.refusals = [503, 429]  # for the first two requests
    assert hub.export().stdout.startswith("Wrote")
    assert "pytorch_model.bin" not in hub.fetched
    assert hub.export("--revision", "older").stdout.startswith("Wrote")
    hub.down = True
    assert "cached copy" in hub.export().stderr
    assert [Manifest.read(model / version).family for version in "123"] == ["t5", "bart", "t5"]
    assert Manifest.read(model / "1").origin == Manifest.read(model / "3").origin


def test_an_adapter_brings_its_base_from_the_hub_or_the_cache(hub, tmp_path):
    assert hub.export("--revision", "adapter").stdout.startswith("Wrote")
    manifest = Manifest.read(tmp_path / "model_store/tiny/1")
    assert (manifest.origin["commit"], manifest.origin["base_commit"]) == (COMMITS["adapter"], COMMITS["main"])
    assert manifest.probes != Manifest.read(exported()).probes
    hub.down = True
    assert "up to date" in hub.export("--revision", "adapter").stdout


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    assert "llama" in hub.export("--revision", "decoder-only").stderr
    assert hub.fetched == {"config.json"}


def test_each_failure_to_fetch_names_its_fix(hub):
    assert "set HF_TOKEN" in hub.export(token="").stderr
    assert "set HF_TOKEN" in hub.export(token="expired").stderr
    assert "has no revision newer" in hub.export("--revision", "newer").stderr
    hub.down = True
    assert "check the network" in hub.export().stderr
