"""gRPC's standard services, health and reflection, behind the same guards as our own."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2

from seqserve.api.grpc.endpoint import GrpcExchange, Method
from seqserve.errors import NotFound

_HEALTH = "grpc.health.v1.Health"
_WATCH_INTERVAL = 0.2


def services(own: Collection[str], reflected: Collection[str], stopping: asyncio.Event) -> dict[str, dict[str, Method]]:
    """Each of our `own` services is serving exactly when the server is ready."""
    mirror = reflection.aio.ReflectionServicer([*reflected, _HEALTH, reflection.SERVICE_NAME])

    def status(exchange: GrpcExchange, name: str) -> Any:
        if name and name not in own:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if exchange.inference.ready else "NOT_SERVING")

    async def check(exchange: GrpcExchange) -> Any:
        reply = status(exchange, (await exchange.read(HealthCheckRequest)).service)
        if reply.status == reply.SERVICE_UNKNOWN:
            raise NotFound(f"There is no such service; ask for '' or one of {', '.join(own)}.")
        return reply

    async def watch(exchange: GrpcExchange) -> None:
        """It ends when the listener closes, so that a watcher does not hold up the drain."""
        name = (await exchange.read(HealthCheckRequest)).service
        await exchange.write(last := status(exchange, name))
        is_stopping = False
        while not is_stopping:
            await asyncio.sleep(_WATCH_INTERVAL)
            is_stopping = stopping.is_set()
            if (reply := status(exchange, name)) != last:
                await exchange.write(last := reply)

    async def reflect(exchange: GrpcExchange) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (request := await exchange.receive(reflection_pb2.ServerReflectionRequest)) is not None:
                yield request

        async for reply in mirror.ServerReflectionInfo(requests(), exchange.call):
            await exchange.write(reply)

    return {
        _HEALTH: {
            "Check": Method(check, "open", is_probe=True),
            "Watch": Method(watch, "open", streams=True, is_probe=True),
        },
        reflection.SERVICE_NAME: {"ServerReflectionInfo": Method(reflect, "open", streams=True, is_probe=True)},
    }
