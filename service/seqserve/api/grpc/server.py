"""The gRPC listener: our service, the Open Inference Protocol's, and the standard health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from seqserve.api.grpc import native, open_inference
from seqserve.api.grpc.endpoint import service
from seqserve.contracts.settings import Settings
from seqserve.errors import Unavailable
from seqserve.inference.facade import Inference

_HEALTH = "grpc.health.v1.Health"
_WATCH_INTERVAL = 0.2


class GrpcServer:
    """Create it inside the running loop."""

    def __init__(self, inference: Inference, settings: Settings) -> None:
        self._settings = settings
        self._stopping = asyncio.Event()
        # gRPC refuses a larger message in its own words. Up to this size, a method does so in ours.
        largest = max(settings.max_text_bytes, settings.max_tensor_bytes) + (1 << 20)
        self._server = grpc.aio.server(
            handlers=[service(module.NAME, module.METHODS, inference) for module in (native, open_inference)],
            options=[
                ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
                ("grpc.max_receive_message_length", min(largest, 2**31 - 1)),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ],
        )
        health_pb2_grpc.add_HealthServicer_to_server(_Health(inference, self._stopping), self._server)
        names = [native.NAME, _HEALTH, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)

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
        await self._server.stop(timeout)


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """Every service is serving exactly when the server is ready. Newer stubs have more methods, hence the base."""

    def __init__(self, inference: Inference, stopping: asyncio.Event) -> None:
        self._inference = inference
        self._stopping = stopping

    async def Check(self, request: Any, context: Any) -> Any:
        reply = self._status(request.service)
        if reply.status == reply.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"There is no such service; ask for '' or {native.NAME!r}.")
        return reply

    async def Watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        """It ends when the listener closes, so that a watcher does not hold up the drain."""
        yield (last := self._status(request.service))
        is_stopping = False
        while not is_stopping:
            await asyncio.sleep(_WATCH_INTERVAL)
            is_stopping = self._stopping.is_set()
            if (reply := self._status(request.service)) != last:
                yield (last := reply)

    def _status(self, name: str) -> Any:
        if name not in ("", native.NAME, open_inference.NAME):
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        return health_pb2.HealthCheckResponse(status="SERVING" if self._inference.ready else "NOT_SERVING")
