"""What happens around every gRPC handler: the key, the message's size, errors, slow readers and the log."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from pydantic import ByteSize

from seqserve.api import keys
from seqserve.api.exchange import Exchange
from seqserve.errors import DeadlineExceeded, InvalidRequest, TooLarge
from seqserve.inference.facade import Inference

STATUSES = {
    "invalid_request": grpc.StatusCode.INVALID_ARGUMENT,
    "unauthenticated": grpc.StatusCode.UNAUTHENTICATED,
    "forbidden": grpc.StatusCode.PERMISSION_DENIED,
    "not_found": grpc.StatusCode.NOT_FOUND,
    "too_large": grpc.StatusCode.INVALID_ARGUMENT,
    "overloaded": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "internal": grpc.StatusCode.INTERNAL,
    "unavailable": grpc.StatusCode.UNAVAILABLE,
    "deadline_exceeded": grpc.StatusCode.DEADLINE_EXCEEDED,
}
Context = grpc.aio.ServicerContext[bytes, bytes]
Request = TypeVar("Request", bound=Message)

_MAX_DETAILS = 800  # characters; a client drops a status whose escaped text is over 8 KiB


class GrpcExchange(Exchange):
    is_blocked = False  # by a client that does not read

    def __init__(self, inference: Inference, context: Context, given_id: str, method: str | None) -> None:
        super().__init__(inference, given_id, method)
        self.context = context
        settings = inference.settings
        self._limit = settings.max_tensor_bytes if method == "predict" else settings.max_text_bytes

    async def read(self, kind: type[Request]) -> Request:
        data = await self.context.read()
        if not isinstance(data, bytes):
            raise InvalidRequest("The call ended without a whole request; check that it is within the size limit.")
        return self.parse(data, kind)

    def parse(self, data: bytes, kind: type[Request]) -> Request:
        if len(data) > self._limit:
            limit = ByteSize(self._limit).human_readable()
            raise TooLarge(f"The message is over this method's limit of {limit}; send it in parts.")
        try:
            return kind.FromString(data)
        except DecodeError:
            raise InvalidRequest(f"The message is not a {kind.__name__}, or a string in it is not UTF-8.") from None

    async def write(self, message: Message) -> None:
        patience = self.inference.settings.slow_reader_timeout
        try:
            async with asyncio.timeout(patience):
                await self.context.write(message.SerializeToString())
        except TimeoutError:
            self.is_blocked = True
            raise DeadlineExceeded(f"The stream was not read for {patience:g} s; read it as it comes.") from None
        except grpc.aio.InternalError:  # the client has left, and gRPC has yet to cancel this task
            raise asyncio.CancelledError from None

    def timeout(self, stated: float | None) -> float | None:
        """The sooner of the request's timeout and the call's deadline."""
        remaining = self.context.time_remaining()
        if remaining is None:
            return stated
        # A moment early, or the client cancels first and the metrics do not show a missed deadline.
        remaining = max(remaining * 0.98, remaining - 0.01, 1e-6)
        return remaining if stated is None else min(stated, remaining)


@dataclass(frozen=True)
class Method:
    """The handler reads its own request. It returns its reply, or None where it `streams` them."""

    handler: Callable[[GrpcExchange], Awaitable[Message | None]]
    access: keys.Access = "api"
    method: str | None = None  # the facade's; `predict` has the larger limit on its message
    streams: bool = False
    is_probe: bool = False  # logged only at the level debug


def service(name: str, methods: dict[str, Method], inference: Inference) -> grpc.GenericRpcHandler:
    handlers = {short: _handler(f"/{name}/{short}", method, inference) for short, method in methods.items()}
    return grpc.method_handlers_generic_handler(name, handlers)


def _handler(route: str, method: Method, inference: Inference) -> "grpc.RpcMethodHandler[Any, Any]":
    guard = keys.Keys(inference.settings)

    async def handle(_: object, context: Context) -> bytes | None:
        metadata = {name: str(value) for name, value in context.invocation_metadata() or ()}
        exchange = GrpcExchange(inference, context, metadata.get("x-request-id", ""), method.method)
        trailers = [("x-request-id", exchange.id)]
        context.set_trailing_metadata(trailers)
        try:
            guard.check(method.access, keys.presented(metadata.get("authorization", "")))
            reply = await method.handler(exchange)
            return None if reply is None else reply.SerializeToString()
        except asyncio.CancelledError:
            exchange.outcome["code"] = "cancelled"
            raise
        except Exception as cause:
            error = exchange.fail(cause)
        finally:
            exchange.log(method.is_probe, protocol="grpc", route=route)
        trailers += [("error-code", error.code), *([("retry-after", "1")] if error.code == "overloaded" else [])]
        details = str(error)[:_MAX_DETAILS].encode(errors="replace").decode()
        return await context.abort(STATUSES[error.code], details, tuple(trailers))

    # A unary request looks the same on the wire, and this way its key is checked before its message is taken in.
    return (grpc.stream_stream_rpc_method_handler if method.streams else grpc.stream_unary_rpc_method_handler)(handle)
