"""The shipped HAProxy configuration, unchanged, in front of replicas on loopback addresses.

As in a container network, all replicas use the same ports on addresses of their own, and a name server lists them.
"""

import os
import socket
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import httpx

from benchmarks.server import Server, serve, wait_for
from seqserve.v1.inference_pb2 import ListModelsRequest
from seqserve.v1.inference_pb2_grpc import InferenceStub

ROOT = Path(__file__).resolve().parents[1]
HOSTS = ("127.0.0.2", "127.0.0.3")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command: Sequence[str | Path], **options) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@dataclass(frozen=True)
class Balancer:
    http_port: int
    grpc_port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def grpc_address(self) -> str:
        return f"127.0.0.1:{self.grpc_port}"

    def replica(self, host: str, store: Path, *flags: str) -> AbstractContextManager[Server]:
        """A server on one of `HOSTS`, with the drain delay that it would have in a container."""
        ports = ("--http-port", str(self.http_port), "--grpc-port", str(self.grpc_port))
        return serve(store, "--host", host, *ports, "--workers", "1", "--require", "all", "--drain-delay", "5", *flags)

    def answers(self, path: str = "/health/ready") -> httpx.Response | None:
        with suppress(httpx.TransportError):
            return httpx.get(self.url + path, trust_env=False, timeout=60)
        return None

    def wait_for_traffic(self, replica: Server) -> None:
        """Until HAProxy sends the replica both HTTP requests and gRPC calls, which it checks separately."""
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self.grpc_address, options) as channel:

            def over_http(mark: str) -> None:
                httpx.get(f"{self.url}/v1/models", headers={"x-request-id": mark}, trust_env=False)

            def over_grpc(mark: str) -> None:
                with suppress(grpc.RpcError):
                    InferenceStub(channel).ListModels(
                        ListModelsRequest(), timeout=60, metadata=[("x-request-id", mark)]
                    )

            for send in (over_http, over_grpc):
                mark = uuid.uuid4().hex
                wait_for(lambda: send(mark) or mark in replica.log, "HAProxy to use a replica")  # noqa: B023


@contextmanager
def balance() -> Iterator[Balancer]:
    """Start HAProxy, and a name server that gives it `HOSTS`."""
    http_port, grpc_port, dns_port = free_ports(3)
    dnsmasq = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces"]
    dnsmasq += ["--listen-address=127.0.0.1", f"--port={dns_port}", *(f"--host-record=replicas,{at}" for at in HOSTS)]
    variables = {
        "PATH": os.environ["PATH"] + ":/usr/sbin",
        "NAMESERVER": f"127.0.0.1:{dns_port}",
        "BIND_ADDRESS": "127.0.0.1",
        "HTTP_PORT": str(http_port),
        "GRPC_PORT": str(grpc_port),
    }
    haproxy = ["haproxy", "-db", "-q", "-f", ROOT / "deploy/haproxy/haproxy.cfg"]
    with running(dnsmasq, env=variables), running(haproxy, env=variables):
        balancer = Balancer(http_port, grpc_port)
        wait_for(balancer.answers, "HAProxy to listen")
        yield balancer
