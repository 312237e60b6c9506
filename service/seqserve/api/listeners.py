"""The HTTP and gRPC listeners, which start and drain together on one event loop."""

import asyncio
import ssl

from seqserve.api import ports
from seqserve.api.grpc.server import GrpcServer
from seqserve.api.http.app import create_app
from seqserve.api.http.transport.server import HttpServer
from seqserve.contracts.settings import Settings
from seqserve.errors import Unavailable
from seqserve.facade import Inference


class Listeners:
    """No signal handler is installed."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    async def start(self) -> ports.Addresses:
        """Raises Unavailable where an address is taken or the TLS files cannot be used."""
        settings = self._inference.settings
        tls = _tls_context(settings)
        is_shared = (settings.frontends or 1) > 1
        listening = ports.bind(settings.host, settings.http_port, "--http-port", is_shared)
        if not is_shared:  # gRPC does not say why it cannot bind, so try its port first
            ports.bind(settings.host, settings.grpc_port, "--grpc-port").close()
        self._grpc = GrpcServer(self._inference, is_shared)
        grpc_port = await self._grpc.start(ports.addresses(listening, settings.grpc_port, settings).grpc)
        self._http = HttpServer(create_app(self._inference), settings.slow_reader_timeout, settings.max_connections)
        await self._http.start(listening, tls)
        return ports.addresses(listening, grpc_port, settings)

    async def stop(self, timeout: float) -> None:
        """Accept nothing more. Requests that are still running after `timeout` seconds end as `unavailable`."""
        await asyncio.gather(self._http.stop(timeout), self._grpc.stop(timeout))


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
