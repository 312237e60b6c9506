"""Two servers for all of these tests: an open one, and one behind keys, TLS and small limits."""

import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc
import httpx
import onnx.parser
import pytest
import trustme

from tests.support import checkpoints
from tests.support.server import Server, serve

_HEADER = '<ir_version: 9, opset_import: ["" : 18]>'
_ADD = """add (float[rows, width] a, float[rows, width] b) => (float[rows, width] sum, float[rows, width] difference) {
    sum = Add(a, b)
    difference = Sub(a, b)
}"""
_TYPES = {"BOOL": "bool", "FP16": "float16", "BF16": "bfloat16", "FP32": "float", "FP64": "double"}
_TYPES |= {f"{kind}{bits}".upper(): f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


def _echo():
    """An input for each datatype, named after it, which comes back as SAME_ and that name."""
    inputs, outputs = (
        ", ".join(f"{kind}[n] {prefix}{name}" for name, kind in _TYPES.items()) for prefix in ("", "SAME_")
    )
    return f"echo ({inputs}) => ({outputs}) {{ {' '.join(f'SAME_{name} = Identity({name})' for name in _TYPES)} }}"


def _add_graph(store, name, graph):
    (store / name / "1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(_HEADER + graph), store / name / "1" / "model.onnx")


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("open")
    shutil.copytree(checkpoints.t5_small("float32"), store / "t5-small" / "1")
    checkpoints.add_model(store, "nllb", "tiny")
    (store / "tiny" / "model.yaml").write_text("languages: [{sources: [de, fr], targets: [en, zh-Hant]}]")
    _add_graph(store, "add", _ADD)
    _add_graph(store, "echo", _echo())
    _add_graph(store, "negate", "negate (float[rows, n, 3] x) => (float[rows, n, 3] y) { y = Neg(x) }")
    _add_graph(store, "positive", "positive (float[n] x) => (bool[n] y) <float zero = {0}> { y = Greater(x, zero) }")
    (store / "broken" / "1").mkdir(parents=True)
    (store / "broken" / "model.yaml").write_text("wokers: 2")
    reaching = checkpoints.add_model(store, "nllb", "reaching") / "manifest.json"
    reaching.write_text(reaching.read_text().replace('"tokenizer.json"', '"../../tiny/1/tokenizer.json"'))
    with serve(store, "--slow-reader-timeout", "3") as running:
        yield running


@pytest.fixture(scope="package")
def channel(server):
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@dataclass
class Guarded:
    server: Server
    http: httpx.Client
    channel: grpc.Channel
    authority: Path


@pytest.fixture(scope="package")
def small_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("guarded")
    checkpoints.add_model(store, "t5")
    _add_graph(store, "add", _ADD)
    return store


@pytest.fixture(scope="package")
def guarded(small_store, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    settings = {
        "API_KEYS": "other, user-key, schlüssel",
        "ADMIN_KEYS": "admin-key",
        "TLS_CERT": folder / "cert.pem",
        "TLS_KEY": folder / "key.pem",
        "CORS_ORIGINS": "https://app.example",
        "MAX_TEXT_BYTES": "4KiB",
        "MAX_TENSOR_BYTES": "16KiB",
        "MAX_HELD_BYTES": "20KiB",
        "MAX_QUEUE": 1,
    }
    trust = ssl.create_default_context(cafile=folder / "authority.pem")
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with (
        serve(small_store, env={f"SEQSERVE_{name}": str(value) for name, value in settings.items()}) as running,
        httpx.Client(base_url=running.url, verify=trust, trust_env=False, timeout=120) as http,
        grpc.secure_channel(running.grpc_address, credentials, [("grpc.enable_http_proxy", 0)]) as secure,
    ):
        yield Guarded(running, http, secure, folder / "authority.pem")


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    """The real clients would otherwise follow the environment's proxy, even to loopback."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
