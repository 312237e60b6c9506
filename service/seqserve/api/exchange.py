"""One request on any protocol: its id, its way into the facade, and its line in the log."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import TypeVar

from seqserve.contracts.files import Progress
from seqserve.contracts.schema import Delta, Reply
from seqserve.errors import Internal, SeqserveError
from seqserve.facade import Inference, Streamable
from seqserve.telemetry import logs
from seqserve.telemetry.observer import Observer

Request = TypeVar("Request")
Result = TypeVar("Result", bound=Reply)
Event = Delta | Progress | Reply


class Exchange:
    """Create it in the request's task: every line that the task logs then carries the id.

    `method` is the facade's method that the request is meant for, under which a refusal is counted.
    """

    def __init__(self, inference: Inference, given_id: str, method: str | None, headers: Mapping[str, str]) -> None:
        """`headers` may name the caller's trace."""
        self.inference = inference
        self.method = method
        self._observer = Observer(given_id, headers)
        self.id, self.outcome = self._observer.id, self._observer.outcome

    async def run(self, method: Callable[[Request], Awaitable[Result]], request: Request) -> Result:
        self.method = None  # the facade counts it from here
        reply = await method(request)
        self.outcome.update(model=reply.model, version=reply.version)
        return reply

    async def stream(self, request: Streamable) -> AsyncGenerator[Event | None, None]:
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
            self._observer.refused(self.method, error.code)
        self.outcome["code"] = error.code
        return error

    def log(self, is_probe: bool, **fields: object) -> None:
        self._observer.finished(is_probe, **fields)
