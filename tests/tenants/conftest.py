"""One server with two front ends and a tenants file. Tests that spend a quota have a tenant of their own."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import grpc
import httpx
import pytest

from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.serving.support import multiplier, put
from tests.support import checkpoints, whisper
from tests.support.server import Server, serve

TENANTS = f"""
alice: {{keys: [alice-key, "sha256:{hashlib.sha256(b"alice-hashed-key").hexdigest()}"]}}
bob: {{keys: [bob-key], models: [t5], priority: batch, weight: 2}}
ops: {{keys: [ops-key], admin: true}}
counted: {{keys: [counted-key]}}
rationed: {{keys: [rationed-key], requests_per_minute: 2}}
wordy: {{keys: [wordy-key], tokens_per_minute: 5}}
"""


@dataclass
class Shared:
    server: Server
    channel: grpc.Channel
    file: Path
    data: Path

    def ask(self, tenant, verb, path, headers=(), **options) -> httpx.Response:
        """On a connection of its own, which either front end may get."""
        headers = {"Authorization": f"Bearer {tenant}-key", "Connection": "close", **dict(headers)}
        return self.server.http.request(verb, path, headers=headers, **options)

    def call(self, tenant, method, request, metadata=()):
        metadata = [("authorization", f"Bearer {tenant}-key"), *metadata]
        return getattr(InferenceStub(self.channel), method)(request, timeout=120, metadata=metadata)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    store, data = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("data")
    checkpoints.add_model(store, "t5")
    whisper.add_model(store, name="secret-speech")
    put(store, "secret-model", 1, multiplier(2))
    (file := data / "tenants.yaml").write_text(TENANTS)
    flags = "--tenants", str(file), "--data-dir", str(data), "--frontends", "2", "--result-cache", "1MiB"
    with (
        serve(store, *flags, env={"SEQSERVE_API_KEYS": "environment-key"}) as server,
        grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield Shared(server, channel, file, data)
