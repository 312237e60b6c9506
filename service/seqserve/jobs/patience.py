"""Which errors are reasons to wait, and for how long."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from seqserve.contracts.schema import ModelInfo, ModelRequest, Reply
from seqserve.errors import DeadlineExceeded, InvalidRequest, NotFound, Overloaded, SeqserveError, Unavailable

Send = Callable[[ModelRequest], Awaitable[Reply]]

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2
_OUTAGE_S = 120  # for a server that does not answer
_BROKEN_MODEL_S = 3


@dataclass(frozen=True)
class Patient:
    """A `Send` that waits without end for a queue, a quota or a model that loads, and for a while for a server."""

    send: Send
    models: Callable[[], Awaitable[list[ModelInfo]]]
    waits: Callable[[SeqserveError], object] = lambda error: None  # is told why, before each pause

    async def __call__(self, request: ModelRequest) -> Reply:
        pause, since = _FIRST_PAUSE_S, None
        while True:
            try:
                return await self.send(request)
            except SeqserveError as error:
                if (patience := await self._patience_s(error, request)) is None:
                    since = None
                elif time.monotonic() - (since := since or time.monotonic()) >= patience:
                    raise
                self.waits(error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    async def _patience_s(self, error: SeqserveError, request: ModelRequest) -> float | None:
        if isinstance(error, Overloaded) or (isinstance(error, DeadlineExceeded) and not request.timeout):
            return None
        if not isinstance(error, Unavailable | NotFound | InvalidRequest) and error.code != "unavailable":
            return 0
        try:
            versions = [version for model in await self.models() for version in model.versions]
        except SeqserveError:
            return _OUTAGE_S
        if any(version.state == "loading" for version in versions):  # it may be the one that has the languages
            return None
        if error.code != "unavailable":
            return 0
        return _BROKEN_MODEL_S if any(each.error and each.error in str(error) for each in versions) else _OUTAGE_S
