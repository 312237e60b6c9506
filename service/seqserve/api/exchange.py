"""One request on any protocol: its id, its way into the facade, and its line in the log."""

import random
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from seqserve.contracts.schema import Delta, GenerateReply, GenerateRequest, Reply, TranslateReply, TranslateRequest
from seqserve.errors import Internal, SeqserveError
from seqserve.inference.facade import Inference
from seqserve.telemetry import logs

Request = TypeVar("Request")
Result = TypeVar("Result", bound=Reply)
Event = Delta | TranslateReply | GenerateReply

_USABLE_ID = re.compile(r"[!-~][ -~]{0,199}")


class Exchange:
    """Create it in the request's task: every line that the task logs then carries the id.

    `method` is the facade's method that the request is meant for, under which a refusal is counted.
    """

    def __init__(self, inference: Inference, given_id: str, method: str | None) -> None:
        self.inference = inference
        self.id = given_id if _USABLE_ID.fullmatch(given_id) else random.randbytes(12).hex()
        self.method = method
        self.outcome = {"code": "ok"}
        self._start = time.perf_counter()
        logs.request_id.set(self.id)

    async def run(self, method: Callable[[Request], Awaitable[Result]], request: Request) -> Result:
        self.method = None  # the facade counts it from here
        reply = await method(request)
        self.outcome.update(model=reply.model, version=reply.version)
        return reply

    async def stream(self, request: TranslateRequest | GenerateRequest) -> AsyncGenerator[Event | None, None]:
        """None as soon as the request is admitted, then its deltas, then its reply. Closing it ends the decoding."""
        self.method = None
        async with self.inference.stream(request) as events:
            yield None
            async for event in events:
                if isinstance(event, Reply):
                    self.outcome.update(model=event.model, version=event.version)
                    break
                yield event
        yield event

    def fail(self, error: Exception) -> SeqserveError:
        """What to tell the client. An unexpected exception's message may quote someone's text, so it is withheld."""
        if not isinstance(error, SeqserveError):
            logs.log("error", "unexpected exception", **logs.origin(error))
            error = Internal(f"The server failed unexpectedly; its log says where, under the request id {self.id}.")
        if self.method:
            self.inference.refused(self.method, error)
        self.outcome["code"] = error.code
        return error

    def log(self, is_probe: bool, **fields: object) -> None:
        seconds = round(time.perf_counter() - self._start, 6)
        logs.log("debug" if is_probe else "info", "request", **fields, **self.outcome, seconds=seconds)
