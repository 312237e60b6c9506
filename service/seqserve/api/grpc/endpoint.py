"""What happens around every gRPC handler: the key, the message's size, errors, slow readers and the log."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from msgspec.structs import replace
from pydantic import ByteSize

from seqserve.admission.controller import SMALL_BODY_BYTES, Permit
from seqserve.admission.tenants import Access, client_address, presented_key
from seqserve.api.exchange import Exchange
from seqserve.api.grpc import messages
from seqserve.contracts.settings import Settings
from seqserve.errors import DeadlineExceeded, InvalidRequest, Overloaded, TooLarge
from seqserve.facade import Inference
from seqserve.tasks.table import TASKS
from seqserve.tasks.task import text_cost, text_limit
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

_ARRIVAL_S = 1.0  # after which a message that has not come is counted as the largest, and its caller's next is read
_MAX_DETAILS = 800  # characters; a client drops a status whose escaped text is over 8 KiB


@dataclass(frozen=True)
class Method:
    """The handler reads its own request. It returns its reply, or None where it `streams` them."""

    handler: Callable[["GrpcExchange"], Awaitable[messages.Outgoing | None]]
    access: Access = "api"
    method: str | None = None  # the task's name; its limit and cost apply
    streams: bool = False
    is_probe: bool = False  # logged only at the level debug
    limit: Callable[[Settings], int] = text_limit  # the largest message, unless it is a task's

    def largest_message(self, settings: Settings) -> int:
        if self.access == "open":
            return SMALL_BODY_BYTES
        return min((TASKS[self.method].body_limit if self.method else self.limit)(settings), largest_message(settings))

    @cached_property
    def cost(self) -> Callable[[int], int]:
        return TASKS[self.method].cost if self.method else text_cost


def largest_message(settings: Settings) -> int:
    """gRPC takes in a message of this size for every method, so the limits on sound and files must not raise it."""
    return max(settings.max_tensor_bytes, settings.max_text_bytes)


class GrpcExchange(Exchange):
    is_blocked = False  # by a client that does not read
    size = 0  # of the last message

    def __init__(self, inference: Inference, call: Context, given_id: str, method: Method) -> None:
        self.metadata = {name: str(value) for name, value in call.invocation_metadata() or ()}
        super().__init__(inference, given_id or self.metadata.get("x-request-id", ""), method.method, self.metadata)
        self.call, self._method = call, method

    @property
    def idempotency_key(self) -> str | None:
        """The same for each attempt at one call."""
        return self.metadata.get("idempotency-key") or None

    async def admit(self) -> None:
        """Check the key, and wait for the call's turn."""
        access, metadata = self._method.access, self.metadata
        # Anyone could otherwise invent a client for each large message.
        address = client_address(None if access == "open" else metadata.get("x-forwarded-for"), _host(self.call.peer()))
        self.context = self.inference.tenants.authenticate(
            access, presented_key(metadata.get("authorization", "")), address
        )
        if (remaining := self.call.time_remaining()) is not None:
            # A moment early, or the client cancels first and the metrics do not show a missed deadline.
            self.context = replace(self.context, deadline=time.monotonic() + max(remaining * 0.98, remaining - 0.01))
        self.permit = await self.inference.controller.admit(self.context)

    async def read(self, kind: type[Request]) -> Request:
        if (message := await self.receive(kind)) is None:
            raise InvalidRequest("The call ended without a whole request; check that it is within the size limit.")
        return message

    async def receive(self, kind: type[Request]) -> Request | None:
        """The next message, or None after the last.

        gRPC tells a message's size only once it holds all of it. So a caller's messages to one method are read one at a
        time, and none while one is in flight that alone exceeds the caller's allowance.
        """
        controller = self.inference.controller
        turn, is_oversize = Permit(controller, self.context, line=self._method.handler), False
        try:
            await turn.reserve(controller.allowance + 1)
            if not isinstance(data := await self._next_message(turn), bytes):
                return None
            if len(data) <= controller.allowance:
                turn.release()
            await self._hold(len(data))
            if is_oversize := self._method.cost(len(data)) > controller.allowance:
                await asyncio.to_thread(system.trim_heap)  # gRPC received it in small pieces, which glibc would keep
        finally:
            if is_oversize:  # until its reply has gone
                self.call.add_done_callback(lambda _: turn.release())  # type: ignore[arg-type]
            else:
                turn.release()
        return await self.compute(self.size, messages.parse, data, kind, self.inference.settings.max_values)

    async def parse(self, data: bytes, kind: type[Request]) -> Request:
        await self._hold(len(data))
        return await self.compute(self.size, messages.parse, data, kind, self.inference.settings.max_values)

    async def write(self, message: messages.Outgoing) -> None:
        patience = self.inference.settings.slow_reader_timeout
        try:
            async with asyncio.timeout(patience):
                await self.call.write(await self.serialize(message))
        except TimeoutError:
            self.is_blocked = True
            raise DeadlineExceeded(f"The stream was not read for {patience:g} s; read it as it comes.") from None
        except grpc.aio.InternalError:  # the client has left, and gRPC has yet to cancel this task
            raise asyncio.CancelledError from None

    async def serialize(self, reply: messages.Outgoing) -> bytes:
        """Pieces are taken out of their list, so that they are not held twice."""
        if isinstance(reply, Message):
            return reply.SerializeToString()
        data = await self.compute(sum(map(len, reply)), b"".join, reply)
        reply.clear()
        return data

    async def _next_message(self, turn: Permit) -> object:
        def pass_over() -> None:
            turn.release()
            try:
                self.permit.hold(largest_message(self.inference.settings))
            except Overloaded:
                reading.reschedule(0)

        timer = asyncio.get_running_loop().call_later(_ARRIVAL_S, pass_over)
        try:
            async with asyncio.timeout(None) as reading:
                return await self.call.read()
        except TimeoutError:
            raise Overloaded("The server waits for as many messages as it may; try again shortly.") from None
        finally:
            timer.cancel()

    async def _hold(self, size: int) -> None:
        self.size = size
        if size > (limit := self._method.largest_message(self.inference.settings)):
            raise TooLarge(
                f"The message is over this method's limit of {ByteSize(limit).human_readable()}; send it in parts."
            )
        self.permit.hold(size)
        await self.permit.reserve(self._method.cost(size))


@lru_cache(maxsize=1024)
def _host(peer: str) -> str:
    return re.sub(r"^ipv\d:|%5[BD]|:\d+$", "", peer)


def service(name: str, methods: dict[str, Method], inference: Inference) -> grpc.GenericRpcHandler:
    handlers = {short: _handler(f"/{name}/{short}", method, inference) for short, method in methods.items()}
    return grpc.method_handlers_generic_handler(name, handlers)


def _handler(route: str, method: Method, inference: Inference) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(_: object, context: Context) -> bytes | None:
        exchange = GrpcExchange(inference, context, "", method)
        trailers = [("x-request-id", exchange.id)]
        context.set_trailing_metadata(trailers)
        try:
            await exchange.admit()
            reply = await method.handler(exchange)
            return None if reply is None else await exchange.serialize(reply)
        except asyncio.CancelledError:
            exchange.outcome["code"] = "cancelled"
            raise
        except Exception as cause:
            error = exchange.fail(cause)
            cause.__traceback__ = cause.__context__ = None  # their frames hold the message until a collection
        finally:
            exchange.finish(method.is_probe, {"protocol": "grpc", "route": route})
        trailers.append(("error-code", error.code))
        if isinstance(error, Overloaded):
            trailers.append(("retry-after", str(error.retry_after)))
        details = str(error)[:_MAX_DETAILS].encode(errors="replace").decode()
        return await context.abort(STATUSES[error.code], details, tuple(trailers))

    # A unary request looks the same on the wire, and this way its key is checked before its message is taken in.
    return (grpc.stream_stream_rpc_method_handler if method.streams else grpc.stream_unary_rpc_method_handler)(handle)
