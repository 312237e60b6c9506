"""The HTTP and gRPC listeners, which start and drain together on one event loop."""

import asyncio
import socket
import ssl

from seqserve.api.allowance import Allowance
from seqserve.api.grpc.server import GrpcServer
from seqserve.api.http.app import App
from seqserve.api.http.server import BACKLOG, HttpServer
from seqserve.contracts.settings import Settings
from seqserve.errors import Unavailable
from seqserve.inference.facade import Inference


class Listeners:
    """`http_url` and `grpc_address` are known once `start` has returned. No signal handler is installed."""

    http_url: str
    grpc_address: str

    def __init__(self, inference: Inference, settings: Settings) -> None:
        self._inference = inference
        self._settings = settings

    async def start(self) -> None:
        """Raises Unavailable where an address is taken or the TLS files cannot be used."""
        settings = self._settings
        tls = _tls_context(settings)
        allowance = Allowance(settings.max_held_bytes)
        listening = _bind(settings.host, settings.http_port, "--http-port")
        # gRPC does not say why it cannot bind, so try its port first.
        _bind(settings.host, settings.grpc_port, "--grpc-port").close()
        host, port = listening.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        self.http_url = f"{'https' if tls else 'http'}://{host}:{port}"

        self._grpc = GrpcServer(self._inference, allowance)
        self.grpc_address = f"{host}:{await self._grpc.start(f'{host}:{settings.grpc_port}')}"
        self._http = HttpServer(App(self._inference, allowance), settings.slow_reader_timeout)
        await self._http.start(listening, tls)

    async def stop(self, timeout: float) -> None:
        """Accept nothing more. Requests that are still running after `timeout` seconds end as `unavailable`."""
        await asyncio.gather(self._http.stop(timeout), self._grpc.stop(timeout))


def _bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=address[0] == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {host}:{port}: {reason}. Choose another {flag} or --host.") from None


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # never ask at the terminal
    except OSError as error:
        raise Unavailable(
            f"Cannot use {settings.tls_cert} and {settings.tls_key} for TLS ({error.strerror}). "
            "Give a PEM certificate chain and its own private key, with no passphrase."
        ) from None
    return context
