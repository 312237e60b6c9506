"""What happens around every gRPC handler: the key, the message's size, errors, slow readers and the log."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from pydantic import ByteSize

from seqserve.api import callers, keys, work
from seqserve.api.allowance import Allowance
from seqserve.api.callers import ORDERS, SMALL
from seqserve.api.exchange import Exchange
from seqserve.api.grpc import messages
from seqserve.api.grpc.turns import Turn, Turns
from seqserve.contracts.settings import Settings
from seqserve.errors import DeadlineExceeded, InvalidRequest, TooLarge
from seqserve.facade import Inference
from seqserve.inference import call
from seqserve.telemetry import system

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

_PROMPT = 0.02  # seconds in which a small message arrives
# Seconds after which a call whose message has not come lets its caller's next have a turn. A probe cannot wait long.
_ARRIVAL, _OPEN_ARRIVAL = 1.0, 0.25
_REST = 0.5  # seconds after a large message is refused
_HUGE = 24 << 20  # bytes of tensors, which are held four times over on their way through
_MAX_DETAILS = 800  # characters; a client drops a status whose escaped text is over 8 KiB


@dataclass(frozen=True)
class Method:
    """The handler reads its own request. It returns its reply, or None where it `streams` them."""

    handler: Callable[["GrpcExchange"], Awaitable[messages.Outgoing | None]]
    access: keys.Access = "api"
    method: str | None = None  # the facade's; `predict` has the larger limit on its message
    streams: bool = False
    is_probe: bool = False  # logged only at the level debug
    limit: Callable[[Settings], int] | None = None  # the largest message, where the method has a limit of its own

    def largest_message(self, settings: Settings) -> int:
        if self.limit:
            return self.limit(settings)
        if self.access == "open":
            return SMALL
        return settings.max_tensor_bytes if self.method == "predict" else settings.max_text_bytes


class Guards:
    """What all the calls of one listener share."""

    def __init__(self, inference: Inference, allowance: Allowance) -> None:
        self.inference = inference
        self.allowance = allowance
        self.keys = keys.Keys(inference.settings)
        self.turns = Turns()


class GrpcExchange(Exchange):
    is_blocked = False  # by a client that does not read
    size = 0  # of the last message

    def __init__(self, guards: Guards, context: Context, given_id: str, method: Method) -> None:
        self.metadata = {name: str(value) for name, value in context.invocation_metadata() or ()}
        super().__init__(
            guards.inference, given_id or self.metadata.get("x-request-id", ""), method.method, self.metadata
        )
        self.guards = guards
        self.context = context
        self._handler = method.handler
        self._is_open = method.access == "open"
        address = re.sub(r"^ipv\d:|%5[BD]|:\d+$", "", context.peer())
        self._caller = callers.identify({} if self._is_open else self.metadata, address)
        call.caller.set(self._caller)
        self._limit = method.largest_message(guards.inference.settings)

    async def read(self, kind: type[Request]) -> Request:
        if (message := await self.receive(kind)) is None:
            raise InvalidRequest("The call ended without a whole request; check that it is within the size limit.")
        return message

    async def receive(self, kind: type[Request]) -> Request | None:
        """The next message, or None after the last. A caller's messages to one method are taken in one at a time."""
        patience = _OPEN_ARRIVAL if self._is_open else _ARRIVAL
        turn, is_kept = await self.guards.turns.take((self._caller, self._handler), patience), False
        try:
            data = await (self._receive_from_stranger() if self._is_open else self.context.read())
            if not isinstance(data, bytes):
                return None
            if len(data) > ORDERS[-1]:  # no more are taken in while this one waits
                turn.keep()
                is_kept = self._keep(turn, len(data))
                await self._admit(len(data))
        finally:
            if not is_kept:
                turn.end()
        return await self.parse(data, kind)

    def _keep(self, turn: Turn, size: int) -> bool:
        """Whether a large message holds back the next one for longer than its own wait. If so, this ends the turn."""
        if size > self._limit:  # taking it in has held up the loop, which others get for a while
            asyncio.get_running_loop().call_later(_REST, turn.end)
        elif self.method == "predict" and size > _HUGE:
            self.context.add_done_callback(lambda _: turn.end())  # type: ignore[arg-type]
        else:
            return False
        return True

    async def _receive_from_stranger(self) -> object:
        """A message that takes long is counted as the largest."""
        reading = asyncio.ensure_future(self.context.read())
        try:
            if (await asyncio.wait([reading], timeout=_PROMPT))[0]:
                return reading.result()
            async with self.guards.allowance.for_stranger() as hold:
                hold(self.inference.settings.max_tensor_bytes)
                return await reading
        finally:
            reading.cancel()

    async def parse(self, data: bytes, kind: type[Request]) -> Request:
        await self._admit(len(data))
        return await work.run(self.size, messages.parse, data, kind, self.inference.settings.max_values)

    async def _admit(self, size: int) -> None:
        if size > ORDERS[-1]:  # gRPC has held it twice more, in small pieces
            await asyncio.to_thread(system.trim_heap)
        self.size = size
        if size > self._limit:
            limit = ByteSize(self._limit).human_readable()
            raise TooLarge(f"The message is over this method's limit of {limit}; send it in parts.")
        self.guards.allowance.hold(self, size)
        await self.guards.allowance.lanes.enter(self, self._caller, size, self.method)

    async def write(self, message: messages.Outgoing) -> None:
        patience = self.inference.settings.slow_reader_timeout
        try:
            async with asyncio.timeout(patience):
                await self.context.write(await messages.serialize(message))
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


def service(name: str, methods: dict[str, Method], guards: Guards) -> grpc.GenericRpcHandler:
    handlers = {short: _handler(f"/{name}/{short}", method, guards) for short, method in methods.items()}
    return grpc.method_handlers_generic_handler(name, handlers)


def _handler(route: str, method: Method, guards: Guards) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(_: object, context: Context) -> bytes | None:
        exchange = GrpcExchange(guards, context, "", method)
        metadata = exchange.metadata
        trailers = [("x-request-id", exchange.id)]
        context.set_trailing_metadata(trailers)
        try:
            guards.keys.check(method.access, keys.presented(metadata.get("authorization", "")))
            reply = await method.handler(exchange)
            return None if reply is None else await messages.serialize(reply)
        except asyncio.CancelledError:
            exchange.outcome["code"] = "cancelled"
            raise
        except Exception as cause:
            error = exchange.fail(cause)
            cause.__traceback__ = cause.__context__ = None  # their frames hold the message until a collection
        finally:
            guards.allowance.release(exchange)
            exchange.log(method.is_probe, protocol="grpc", route=route)
        trailers += [("error-code", error.code), *([("retry-after", "1")] if error.code == "overloaded" else [])]
        details = str(error)[:_MAX_DETAILS].encode(errors="replace").decode()
        return await context.abort(STATUSES[error.code], details, tuple(trailers))

    # A unary request looks the same on the wire, and this way its key is checked before its message is taken in.
    return (grpc.stream_stream_rpc_method_handler if method.streams else grpc.stream_unary_rpc_method_handler)(handle)
