"""One request on any protocol: its id, its admission, its way into the facade, and its line in the log."""

from collections.abc import AsyncGenerator, Callable, Mapping
from typing import TypeVar, TypeVarTuple

from msgspec.structs import replace
from pydantic import BaseModel

from seqserve.admission.controller import Permit
from seqserve.contracts.context import RequestContext
from seqserve.contracts.schema import Reply
from seqserve.errors import Internal, SeqserveError
from seqserve.facade import Inference
from seqserve.inference.call import code
from seqserve.tasks.task import Request, Result, Task
from seqserve.telemetry import logs
from seqserve.telemetry.observer import Observer

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_INLINE_BYTES = 32 << 10  # work on more goes to a thread
_MAX_INTERACTIVE_BYTES = 256 << 10


class Exchange:
    """Create it in the request's task: every line that the task logs then carries the id.

    `method` names the task that the request is meant for, under which a refusal is counted.
    """

    context: RequestContext  # once its caller is known
    permit: Permit  # once it is admitted

    def __init__(self, inference: Inference, given_id: str, method: str | None, headers: Mapping[str, str]) -> None:
        """`headers` may name the caller's trace."""
        self.inference = inference
        self.method = method
        self._observer = observer = Observer(given_id, headers)
        self.id, self.outcome = observer.id, observer.outcome

    async def compute(self, size: int, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call a function whose work grows with `size` bytes. If the client leaves, it ends at its next checkpoint."""
        if size <= MAX_INLINE_BYTES:
            return function(*arguments)
        context = replace(self.context, priority="batch") if size > _MAX_INTERACTIVE_BYTES else self.context
        return await self.inference.executor.run(context, function, *arguments)

    async def run(self, task: Task[Request, Result], request: Request) -> Result:
        self.method = None  # the facade counts it from here
        reply = await self.inference.run(task, request, self.context)
        self.outcome["model"], self.outcome["version"] = reply.model, reply.version
        return reply

    async def stream(self, task: Task[Request, Result], request: Request) -> AsyncGenerator[BaseModel | None, None]:
        """None as soon as the request is queued, then its events, then its reply. Closing it ends the decoding."""
        self.method = None
        async with self.inference.stream(task, request, self.context) as events:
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
        self.outcome["code"] = code(error)
        return error

    def finish(self, is_probe: bool, fields: dict[str, object]) -> None:
        """Give back what it holds, and log it with these fields."""
        if hasattr(self, "permit"):
            self.permit.release()
        if hasattr(self, "context"):
            fields["tenant"] = self.context.tenant
        self._observer.finished(is_probe, fields)
