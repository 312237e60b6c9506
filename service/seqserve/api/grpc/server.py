"""The gRPC listener: our service, the Open Inference Protocol's, and the standard health and reflection."""

import asyncio
import time

import grpc

from seqserve.api.grpc import native, open_inference, standard
from seqserve.api.grpc.endpoint import largest_message, service
from seqserve.errors import Unavailable
from seqserve.facade import Inference

_MAX_STREAMS = 2048  # calls on one connection; a client keeps any more until there is room
# The backlog is the calls that have arrived, and that the loop has yet to take. gRPC cancels them, whoever sent them,
# when they are too many or too old, and when the server stops.
_MAX_BACKLOG = 8 * _MAX_STREAMS
_MAX_BACKLOG_AGE_S = 3600
_BACKLOG_DRAIN_S = 2.0
_QUIET_TURNS = 5  # of the loop, with no new call, after which the backlog is empty
_SERVICES = {module.NAME: module.METHODS for module in (native, open_inference)}


class _Arrivals(grpc.GenericRpcHandler):
    """Counts the calls that the loop takes, and leaves them to the other handlers."""

    count = 0

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        self.count += 1


class GrpcServer:
    """Create it inside the running loop."""

    def __init__(self, inference: Inference, is_shared: bool) -> None:
        self._settings = settings = inference.settings
        self._stopping, self._arrivals = asyncio.Event(), _Arrivals()
        services = _SERVICES | standard.services(_SERVICES, [native.NAME], self._stopping)
        # gRPC refuses a larger message in its own words. Up to this size, a method does so in ours.
        largest = largest_message(settings) + (1 << 20)
        self._server = grpc.aio.server(
            handlers=[self._arrivals, *(service(name, methods, inference) for name, methods in services.items())],
            options=[
                ("grpc.so_reuseport", int(is_shared)),  # its default lets a second server share the port in silence
                ("grpc.max_receive_message_length", min(largest, 2**31 - 1)),
                ("grpc.max_allowed_incoming_connections", settings.max_connections),
                ("grpc.max_concurrent_streams", _MAX_STREAMS),
                ("grpc.server.max_pending_requests", _MAX_BACKLOG),
                ("grpc.server.max_pending_requests_hard_limit", _MAX_BACKLOG),
                ("grpc.server_max_unrequested_time_in_server", _MAX_BACKLOG_AGE_S),
                ("grpc.http2.bdp_probe", 0),  # or megabytes of every call are taken in before we ask for them
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.max_ping_strikes", 0),  # or a client that pings often loses its calls
            ],
        )

    async def start(self, address: str) -> int:
        """Returns the port."""
        cert, key = self._settings.tls_cert, self._settings.tls_key
        try:
            if cert and key:
                credentials = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])
                port = self._server.add_secure_port(address, credentials)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            advice = ", or an RSA or ECDSA certificate" if cert else ""
            raise Unavailable(f"Cannot listen for gRPC on {address}. Choose another --grpc-port{advice}.") from None
        await self._server.start()
        return port

    async def stop(self, timeout: float) -> None:
        self._stopping.set()
        began = time.monotonic()
        await self._drain_backlog(began + min(_BACKLOG_DRAIN_S, timeout / 2))
        await self._server.stop(max(began + timeout - time.monotonic(), 0))

    async def _drain_backlog(self, deadline: float) -> None:
        counted = None
        while counted != self._arrivals.count and time.monotonic() < deadline:
            counted = self._arrivals.count
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0.01)
