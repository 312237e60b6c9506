"""The facade: everything that a protocol can ask of the server. Each task is a file beside it."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

from seqserve.contracts import lookup
from seqserve.contracts.backend import Backend, VersionLost
from seqserve.contracts.files import Progress, TranslateFileReply, TranslateFileRequest
from seqserve.contracts.messages import Loaded
from seqserve.contracts.schema import (
    Delta,
    GenerateReply,
    GenerateRequest,
    ModelInfo,
    ModelList,
    ModelRequest,
    PredictReply,
    PredictRequest,
    Reply,
    ScoreReply,
    ScoreRequest,
    TranslateReply,
    TranslateRequest,
)
from seqserve.contracts.settings import Settings
from seqserve.contracts.speech import TranscribeReply, TranscribeRequest
from seqserve.errors import SeqserveError, Unavailable
from seqserve.inference.call import Call, Calls, code, internal
from seqserve.inference.catalog import Catalog
from seqserve.inference.glossaries import Glossaries
from seqserve.inference.model import GeneratingListing, Listing
from seqserve.jobs.documents import Documents
from seqserve.tasks import predict as prediction
from seqserve.tasks.generate import task as generation
from seqserve.tasks.transcribe import task as transcription
from seqserve.tasks.translate import file as files
from seqserve.tasks.translate import task as translation

Request = TypeVar("Request", bound=ModelRequest)
Result = TypeVar("Result", bound=Reply)
Event = TypeVar("Event")
Streamable = TranslateRequest | TranslateFileRequest | GenerateRequest | TranscribeRequest


class Inference:
    """Methods raise `SeqserveError` and nothing else. Cancelling a caller's task frees its slots."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.draining = False
        self.glossaries = Glossaries(settings)
        self.documents = Documents(settings, self.translate_file)
        self._backend = backend
        self._catalog = Catalog(backend, settings)
        self._calls = Calls(settings, backend, self._catalog)

    @property
    def ready(self) -> bool:
        return not self.draining and self._backend.snapshot().ready

    async def translate(self, request: TranslateRequest) -> TranslateReply:
        return await self._answer("translate", request, _last(translation.start, TranslateReply))

    async def translate_file(self, request: TranslateFileRequest) -> TranslateFileReply:
        return await self._answer("translate_file", request, _last(files.start, TranslateFileReply))

    async def generate(self, request: GenerateRequest) -> GenerateReply:
        return await self._answer("generate", request, _last(generation.start, GenerateReply))

    async def score(self, request: ScoreRequest) -> ScoreReply:
        return await self._answer("score", request, generation.score)

    async def predict(self, request: PredictRequest) -> PredictReply:
        return await self._answer("predict", request, prediction.predict)

    async def transcribe(self, request: TranscribeRequest) -> TranscribeReply:
        return await self._answer("transcribe", request, _last(transcription.start, TranscribeReply))

    def stream(self, request: Streamable) -> AbstractAsyncContextManager[AsyncIterator[Delta | Progress | Reply]]:
        """Entering validates and queues the request. Deltas come first and the reply last; decoding waits for none."""
        if isinstance(request, TranslateRequest):
            return self._stream("translate", request, translation.start)
        if isinstance(request, TranslateFileRequest):
            return self._stream("translate_file", request, files.start)
        if isinstance(request, TranscribeRequest):
            return self._stream("transcribe", request, transcription.start)
        return self._stream("generate", request, generation.start)

    def models(self) -> ModelList:
        return ModelList(models=self._catalog.describe_all())

    def model(self, name: str, version: str | None = None) -> ModelInfo:
        return self._catalog.describe(name, version)

    def find(self, name: str, version: str | None = None) -> Listing:
        """The version that would most likely serve a request. Raises NotFound or Unavailable."""
        return self._catalog.find(name, version)

    def draw_version(self, name: str) -> str:
        """A version as `traffic` would choose it, for a protocol that must name it before the request runs."""
        default = self.find(name).version
        versions = self._backend.snapshot().models[name].versions
        shares = [each.traffic for each in versions.values()]
        return random.choices(list(versions), shares)[0] if any(shares) else default

    def generating(self) -> Sequence[GeneratingListing]:
        """The default version of every text model that takes requests."""
        return self._catalog.all_generating()

    async def inspect(self, name: str, version: str | None = None) -> Loaded:
        """What only a worker can tell of a version, such as its signature. It may have to be loaded for that."""
        if loaded := lookup.find(self._backend.snapshot(), name, version).loaded:
            return loaded
        listing = self.find(name, version)
        with self._calls.open("inspect", ModelRequest(version=listing.version)) as call:
            loaded = (await call.lease(listing)).version.loaded
        assert loaded
        return loaded

    async def load(self, name: str) -> ModelInfo:
        """Undo `unload`, try failed versions again, and wait for the outcome."""
        await self._backend.load(name)
        self.find(name)
        return self.model(name)

    async def unload(self, name: str) -> ModelInfo:
        """Take a model out of service until `load` or a restart. Its running requests finish."""
        self.model(name)
        await self._backend.unload(name)
        return self.model(name)

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""
        return await self._backend.metrics()

    def abort(self) -> None:
        """Give every unfinished request its final answer."""
        self._calls.fail_all(Unavailable("The server is shutting down; send the request again."))

    async def _answer(
        self, method: str, request: Request, task: Callable[[Request, Call], Awaitable[Result]]
    ) -> Result:
        """A request whose version is lost goes to the next, unless it asked for that one."""
        with self._calls.open(method, request) as call:
            try:
                return await task(request, call)
            except VersionLost:
                if request.version:
                    raise
            call.start_over()
            return await task(request, call)

    @asynccontextmanager
    async def _stream(
        self, method: str, request: Request, start: Callable[[Request, Call], Awaitable[AsyncIterator[Event]]]
    ) -> AsyncIterator[AsyncIterator[Event]]:
        request = request.model_copy(update={"stream": True})
        with self._calls.open(method, request) as call:
            yield _relay(await start(request, call), call)


def _last(
    start: Callable[[Request, Call], Awaitable[AsyncIterator[object]]], kind: type[Result]
) -> Callable[[Request, Call], Awaitable[Result]]:
    """A task that can stream, as one that gives only its reply."""

    async def task(request: Request, call: Call) -> Result:
        *_, reply = [event async for event in await start(request, call)]
        assert isinstance(reply, kind)
        return reply

    return task


async def _relay(events: AsyncIterator[Event], call: Call) -> AsyncIterator[Event]:
    """Pass a stream on, and note how it ends."""
    call.outcome = "cancelled"
    try:
        async for event in events:
            if isinstance(event, Reply):
                call.outcome = "ok"
            yield event
    except Exception as error:
        call.outcome = code(error)
        raise error if isinstance(error, SeqserveError) else internal(error) from None
