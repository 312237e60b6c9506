"""The facade: everything that a protocol can ask of the server."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from seqserve.contracts import tensors
from seqserve.contracts.messages import Predicted, PredictJob, Tensor
from seqserve.contracts.schema import (
    Delta,
    GenerateReply,
    GenerateRequest,
    ModelInfo,
    ModelList,
    ModelRequest,
    PredictReply,
    PredictRequest,
    ScoreReply,
    ScoreRequest,
    TranslateReply,
    TranslateRequest,
)
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, SeqserveError, TooLarge, Unavailable
from seqserve.inference import generation, translation
from seqserve.inference.call import Call, Calls
from seqserve.inference.catalog import Catalog
from seqserve.inference.glossaries import Glossaries
from seqserve.inference.model import GeneratingModel, Model
from seqserve.inference.routing import Router
from seqserve.scheduler.queue import VersionLost
from seqserve.supervisor.manager import SessionManager
from seqserve.telemetry import metrics

Request = TypeVar("Request", bound=ModelRequest)
Reply = TypeVar("Reply")

_SEGMENT_CHARACTERS = 200  # to guess a request's segments before it is split
_SEGMENT_BYTES = 2**20  # a tensor request counts as one segment for each of these


class Inference:
    """Methods raise `SeqserveError` and nothing else. Cancelling a caller's task frees its slots."""

    def __init__(self, settings: Settings, sessions: SessionManager) -> None:
        self.settings = settings
        self.draining = False
        self.glossaries = Glossaries(settings)
        self._sessions = sessions
        self._catalog = Catalog(sessions.entries)
        self._calls = Calls(settings)

    @property
    def ready(self) -> bool:
        return self._sessions.started and not self.draining and self._catalog.meets(self.settings.require)

    async def translate(self, request: TranslateRequest) -> TranslateReply:
        return await self._answer("translate", request, self._translate)

    async def generate(self, request: GenerateRequest) -> GenerateReply:
        return await self._answer("generate", request, self._generate)

    async def score(self, request: ScoreRequest) -> ScoreReply:
        return await self._answer("score", request, self._score)

    async def predict(self, request: PredictRequest) -> PredictReply:
        return await self._answer("predict", request, self._predict)

    @asynccontextmanager
    async def stream(
        self, request: TranslateRequest | GenerateRequest
    ) -> AsyncIterator[AsyncIterator[Delta | TranslateReply | GenerateReply]]:
        """Entering validates and queues the request. Deltas come first and the reply last; decoding waits for none."""
        request = request.model_copy(update={"stream": True})
        method = "translate" if isinstance(request, TranslateRequest) else "generate"
        with self._calls.open(method, request, streaming=True) as call:
            if isinstance(request, TranslateRequest):
                yield call.relay(await self._start_translating(request, call))
            else:
                yield call.relay(await self._start_generating(request, call))

    def models(self) -> ModelList:
        return ModelList(models=self._catalog.describe_all())

    def model(self, name: str, version: str | None = None) -> ModelInfo:
        return self._catalog.describe(name, version)

    def find(self, name: str, version: str | None = None) -> Model:
        """The version that would serve a request. Raises NotFound or Unavailable."""
        return self._catalog.find(name, version)

    def generating(self) -> list[GeneratingModel]:
        """The default version of every generating model that is ready."""
        return [model for model in self._catalog.ready() if isinstance(model, GeneratingModel)]

    async def load(self, name: str) -> ModelInfo:
        """Undo `unload`, try failed versions again, and wait for the outcome."""
        await self._sessions.load(name)
        self.find(name)
        return self.model(name)

    async def unload(self, name: str) -> ModelInfo:
        """Take a model out of service until `load` or a restart. Its running requests finish."""
        self.model(name)
        self._sessions.unload(name)
        return self.model(name)

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""
        return await metrics.render(self._catalog.gauges())

    def refused(self, method: str, error: SeqserveError) -> None:
        """Count a request that a protocol turned away before it got here."""
        metrics.UNROUTED.request(method, error.code)

    def abort(self) -> None:
        """Give every unfinished request its final answer."""
        self._calls.fail_all(Unavailable("The server is shutting down; send the request again."))

    async def _answer(self, method: str, request: Request, work: Callable[[Request, Call], Awaitable[Reply]]) -> Reply:
        """A request whose version is lost goes to the next, unless it asked for that one."""
        with self._calls.open(method, request) as call:
            try:
                return await work(request, call)
            except VersionLost:
                if request.version:
                    raise
            call.start_over()
            return await work(request, call)

    async def _translate(self, request: TranslateRequest, call: Call) -> TranslateReply:
        *_, reply = [event async for event in await self._start_translating(request, call)]
        assert isinstance(reply, TranslateReply)
        return reply

    async def _generate(self, request: GenerateRequest, call: Call) -> GenerateReply:
        *_, reply = [event async for event in await self._start_generating(request, call)]
        assert isinstance(reply, GenerateReply)
        return reply

    async def _score(self, request: ScoreRequest, call: Call) -> ScoreReply:
        model = self._catalog.generating(request.model, request.version)
        call.hold([model])
        call.expect(self._measure(request.inputs, request.targets))
        return await generation.score(request, model, call)

    async def _predict(self, request: PredictRequest, call: Call) -> PredictReply:
        model = self._catalog.tensor(request.model, request.version)
        call.hold([model])
        call.expect(1 + sum(map(_size, request.inputs.values())) // _SEGMENT_BYTES, divisible=False)
        call.admit(model)
        inputs = await call.compute(tensors.conform, request.inputs, model.loaded.inputs, model.config.max_batch_size)
        call.submit(model, [PredictJob(0, inputs)])
        [answer] = [answer async for answer in call.events()]
        assert isinstance(answer, Predicted)
        return PredictReply(model=model.name, version=model.version, outputs=answer.outputs)

    async def _start_translating(self, request: TranslateRequest, call: Call) -> AsyncIterator[Delta | TranslateReply]:
        models = self._catalog.translating(request.model, request.version)
        call.hold(models)
        call.expect(self._measure(request.texts, [request.target_prefix or ""]))
        try:
            router = Router(models, request.source, request.target)
        except InvalidRequest as error:
            if request.model or not (name := self._catalog.first_loading()):
                raise
            raise Unavailable(f"{error} The model {name!r} is still loading; try again in a moment.") from None
        return await translation.start(request, router, call)

    async def _start_generating(self, request: GenerateRequest, call: Call) -> AsyncIterator[Delta | GenerateReply]:
        model = self._catalog.generating(request.model, request.version)
        call.hold([model])
        call.expect(self._measure(request.inputs, [request.target_prefix or ""]))
        return await generation.start(request, model, call)

    def _measure(self, texts: list[str], targets: list[str]) -> int:
        """Enforce the limits on text, and guess how many segments it makes."""
        most_texts, most_characters = self.settings.max_texts, self.settings.max_characters
        if (count := max(len(texts), len(targets))) > most_texts:
            raise TooLarge(f"The request has {count} texts and the limit is {most_texts}; send several requests.")
        if (characters := sum(map(len, texts)) + sum(map(len, targets))) > most_characters:
            raise TooLarge(
                f"The request has {characters} characters and the limit is {most_characters}; send several requests."
            )
        try:
            "".join(texts + targets).encode()
        except UnicodeEncodeError:
            raise InvalidRequest("A text holds a lone surrogate; send valid Unicode.") from None
        return max(len(texts), characters // _SEGMENT_CHARACTERS)


def _size(value: object) -> int:
    """The bytes of a tensor, or about those of nested lists in memory."""
    if isinstance(value, Tensor):
        return len(value.data)
    size = 32  # a number and its place in a list
    while isinstance(value, list) and value:
        size, value = size * len(value), value[0]
    return min(size, 64 * _SEGMENT_BYTES)
