"""Starts the installed server on the store in SEQSERVE_STORE, which holds t5-small, and uses it once in each way.

It runs inside the image and beside the lowest versions of the libraries, so it imports only what seqserve needs.
With `--native`, the model must be served on the native operators.
"""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc

SENTENCE, TRANSLATION = "The house is wonderful.", "Das Haus ist wunderbar."


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def healthy() -> bool:
    check = [sys.executable, str(Path(__file__).with_name("healthcheck.py"))]
    return subprocess.run(check, capture_output=True).returncode == 0


def use(http: httpx.Client, grpc_port: int) -> None:
    reply = http.post("/v1/translate", json={"text": SENTENCE, "target": "de"})
    assert reply.raise_for_status().json()["translations"][0]["text"] == TRANSLATION, reply.text
    reply = http.post("/translate", data={"q": f"<p>{SENTENCE}</p>", "source": "en", "target": "de", "format": "html"})
    assert reply.raise_for_status().json()["translatedText"] == f"<p>{TRANSLATION}</p>", reply.text
    operators = http.get("/v1/models/t5-small").raise_for_status().json()["operators"]
    print(f"Operators: {operators}")
    assert operators.startswith("native-") or "--native" not in sys.argv, "the server fell back on stock operators"
    assert "<html" in http.get("/").text, "the playground's files are missing from the wheel"
    assert "/v1/translate" in http.get("/openapi.json").raise_for_status().json()["paths"]
    assert "seqserve_requests_total" in http.get("/metrics").text
    with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
        assert health.status == health.SERVING
    http.post("/v1/models/t5-small/unload").raise_for_status()


@contextmanager
def serving(**variables: str) -> Iterator[tuple[httpx.Client, int]]:
    """Gives a client of a healthy server and its gRPC port. The server must then stop cleanly."""
    http_port, grpc_port = free_ports()
    os.environ.update(SEQSERVE_HOST="127.0.0.1", SEQSERVE_HTTP_PORT=str(http_port), SEQSERVE_GRPC_PORT=str(grpc_port))
    os.environ.update(SEQSERVE_WORKERS="1", SEQSERVE_ADMIN_KEYS="smoke", SEQSERVE_LOG_LEVEL="warning")
    assert not healthy(), "the health check passes with no server"
    server = subprocess.Popen([Path(sysconfig.get_path("scripts"), "seqserve"), "serve"], env=os.environ | variables)
    try:
        deadline = time.monotonic() + 120
        while not healthy():
            assert server.poll() is None and time.monotonic() < deadline, "the server did not become healthy"
            time.sleep(0.5)
        url, key = f"http://127.0.0.1:{http_port}", {"Authorization": "Bearer smoke"}
        with httpx.Client(base_url=url, headers=key, timeout=60, trust_env=False) as http:
            yield http, grpc_port
        server.terminate()
        assert server.wait(40) == 0
    finally:
        server.kill()


def main() -> None:
    with serving() as (http, grpc_port):
        use(http, grpc_port)
    print(f"{SENTENCE} -> {TRANSLATION}")


if __name__ == "__main__":
    main()
