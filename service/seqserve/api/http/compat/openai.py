"""OpenAI's API under /openai/v1: models, completions, chat and audio."""

import time
from collections.abc import Callable
from contextlib import aclosing
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from seqserve.api.http.compat.foreign import supported
from seqserve.api.http.endpoint import STATUSES, Dialect, Events, HttpExchange, Response, Route, event, to_json
from seqserve.api.http.replies import warning_headers
from seqserve.audio import subtitles
from seqserve.contracts.schema import Alternative, Delta, GenerateReply, GenerateRequest, ModelInfo
from seqserve.contracts.speech import TranscribeReply, TranscribeRequest
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, SeqserveError, TooLarge
from seqserve.tasks.transcribe.passes import compression_ratio
from seqserve.text import languages

Json = dict[str, Any]

_BASE = "/openai/v1"
_MAX_WARNING_HEADERS = 10  # proxies limit the size of a reply's headers
_DONE = b"data: [DONE]\n\n"
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {"unauthenticated": "invalid_api_key", "not_found": "model_not_found"}
_IGNORED = """user metadata store service_tier safety_identifier parallel_tool_calls prediction stream_options
    prompt_cache_key prompt_cache_options prompt_cache_retention""".split()  # noqa: SIM905
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs"), (0,)),
    **dict.fromkeys(("tools", "functions", "logit_bias", "suffix", "echo"), ([], {}, "", False)),
    **dict.fromkeys(("tool_choice", "function_call", "reasoning_effort"), ("none",)),
    **dict.fromkeys(("audio", "moderation", "verbosity", "web_search_options"), ()),
    "best_of": (1,),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
}
_NEUTRAL_FOR_AUDIO: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("include", "keywords", "languages", "known_speaker_names", "known_speaker_references"), ()),
    "chunking_strategy": ("auto",),
}


class _Errors(Dialect):
    def describe(self, error: SeqserveError) -> Json:
        status = STATUSES[error.code]
        kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
        message, code = super().describe(error)["error"], _ERROR_CODES.get(error.code, error.code)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


_AUDIO = _Errors(error_event=None)
_TEXT = _Errors(statuses={"too_large": 400}, error_event=None)


class _Options(BaseModel):
    """Those that have another name or meaning in `generate`. The rest go to it as they are."""

    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1)
    seed: int | None = None
    logprobs: bool | int | None = None


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_Part], Field(fail_fast=True)]


class _Chat(BaseModel):
    messages: list[_Message] = Field(min_length=1, fail_fast=True)


class _Upload(TranscribeRequest):
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["segment", "word"]] = Field(default_factory=list, fail_fast=True)


async def list_models(exchange: HttpExchange) -> Response:
    models = [
        _model(each) for each in exchange.inference.models(exchange.context).models if each.kind not in (None, "tensor")
    ]
    return Response(to_json({"object": "list", "data": models}))


async def get_model(exchange: HttpExchange) -> Response:
    return Response(to_json(_model(exchange.inference.model(exchange.path["name"], None, exchange.context))))


def _model(info: ModelInfo) -> Json:
    return {"id": info.name, "object": "model", "created": 0, "owned_by": "seqserve"}


async def completions(exchange: HttpExchange) -> Response | Events:
    return await _Completion(exchange, await exchange.json()).answer()


async def chat(exchange: HttpExchange) -> Response | Events:
    return await _ChatCompletion(exchange, await exchange.json()).answer()


class _Completion:
    kinds = ("text_completion", "text_completion")  # of a reply, and of a stream's chunk

    def __init__(self, exchange: HttpExchange, body: Any) -> None:
        self._exchange, self._fields = exchange, supported(body, _IGNORED, _NEUTRAL)
        self._options = validate(_Options, self._fields)
        self._counts = supported(body.get("stream_options") or {}, (), {}).get("include_usage")
        self._begun: set[int] = set()  # the choices of which something has been written
        self._head = {"id": f"cmpl-{exchange.id}", "created": int(time.time()), "model": self._fields.get("model")}

    async def answer(self) -> Response | Events:
        request = await self._exchange.compute(len(self._exchange.body), self._request)
        if request.stream:
            return self._events(request)
        reply = await self._exchange.run(self._exchange.inference.generate, request)
        return Response(await self._exchange.compute(32 * reply.usage.output_tokens, self._whole, reply))

    def inputs(self, fields: Json) -> Json:
        """Take the input out of the fields, and give it as `generate` wants it."""
        match prompt := fields.pop("prompt", None):
            case None:
                raise InvalidRequest("The field 'prompt' is missing; add it.")
            case [int(), *_]:
                return {"input_ids": [prompt]}
            case [list(), *_]:
                return {"input_ids": prompt}
        return {"input": prompt}

    def text(self, text: str, is_chunk: bool, is_first: bool) -> Json:
        return {"text": text}

    def log_probs(self, texts: list[str], values: list[float]) -> Json:
        best = [{text: value} for text, value in zip(texts, values, strict=True)] if self._options.logprobs else None
        offsets = list(accumulate(map(len, texts[:-1]), initial=0))
        return {"tokens": texts, "token_logprobs": values, "text_offset": offsets, "top_logprobs": best}

    def _request(self) -> GenerateRequest:
        options = self._options
        fields = {name: value for name, value in self._fields.items() if name not in _Options.model_fields}
        own = self.inputs(fields) | {"max_new_tokens": options.max_completion_tokens or options.max_tokens}
        own["seed"] = None if options.seed is None else options.seed % 2**64
        if options.n > (most := self._exchange.inference.settings.max_beams):
            raise TooLarge(f"n is {options.n} and the limit is {most}.")
        is_random = "temperature" in fields or fields.get("top_p", 1) != 1 or options.n > 1
        if fields.get("temperature") != 0 and is_random:
            own["num_return_sequences"] = options.n
            own |= {} if "num_beams" in fields else {"do_sample": True, "top_k": 0}
        if options.logprobs is not None and options.logprobs is not False:
            own |= {"scores": True, "token_texts": True}
        if type(options.logprobs) is int and options.logprobs:  # the likeliest token is known only where it is chosen
            if options.logprobs != 1 or "do_sample" in own or fields.keys() & {"do_sample", "num_beams"}:
                raise InvalidRequest("The option 'logprobs' is supported as 0, or as 1 with a temperature of 0.")
            own["temperature"] = 0
        return validate(GenerateRequest, own | fields)

    def _sequences(self, reply: GenerateReply) -> list[Alternative]:
        """`n` for each input. Greedy search gives the same one each time."""
        count = self._options.n
        return [each for best in reply.outputs for each in [best, *best.alternatives, *[best] * count][:count]]

    def _choice(self, index: int, text: str, ended: Alternative | None, is_chunk: bool = True) -> Json:
        choice: Json = {"index": index, "finish_reason": ended and ended.finish_reason, "logprobs": None}
        if ended and ended.token_texts and ended.token_log_probs:
            choice["logprobs"] = self.log_probs(ended.token_texts, ended.token_log_probs)
        is_first = index not in self._begun
        self._begun.add(index)
        return choice | self.text(text, is_chunk, is_first)

    def _whole(self, reply: GenerateReply) -> bytes:
        choices = [self._choice(n, each.text, each, False) for n, each in enumerate(self._sequences(reply))]
        return to_json(self._head | {"object": self.kinds[0], "choices": choices} | _summary(reply))

    async def _events(self, request: GenerateRequest) -> Events:
        def chunk(*choices: Json) -> Json:
            return self._head | {"object": self.kinds[1], "choices": choices}

        async with aclosing(self._exchange.stream(self._exchange.inference.generate, request)) as events:
            async for each in events:
                if each is None:
                    yield b""
                elif isinstance(each, Delta):
                    yield event(None, chunk(self._choice(each.index * self._options.n, each.text, None)))
                elif isinstance(each, GenerateReply):
                    for index, ended in enumerate(self._sequences(each)):  # only an input's first has been streamed
                        last = chunk(self._choice(index, ended.text * bool(index % self._options.n), ended))
                        warnings = each.outputs[index // self._options.n].warnings
                        yield event(None, last | ({"warnings": warnings} if warnings else {}))
                    if self._counts:
                        yield event(None, chunk() | _summary(each))
        yield _DONE


class _ChatCompletion(_Completion):
    kinds = ("chat.completion", "chat.completion.chunk")

    def inputs(self, fields: Json) -> Json:
        """These models have no chat template: the input is the messages' texts, a line for each."""
        contents = (each.content for each in validate(_Chat, {"messages": fields.pop("messages", None)}).messages)
        lines = (each if isinstance(each, str) else "".join(part.text for part in each) for each in contents)
        return {"input": "\n".join(lines)}

    def text(self, text: str, is_chunk: bool, is_first: bool) -> Json:
        return {"delta" if is_chunk else "message": {"content": text} | ({"role": "assistant"} if is_first else {})}

    def log_probs(self, texts: list[str], values: list[float]) -> Json:
        pairs = zip(texts, values, strict=True)
        return {
            "content": [{"token": t, "logprob": v, "bytes": list(t.encode()), "top_logprobs": []} for t, v in pairs]
        }


def _summary(reply: GenerateReply) -> Json:
    read, written = reply.usage.input_tokens, reply.usage.output_tokens
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    warnings = [warning for output in reply.outputs for warning in output.warnings]
    return {"model": reply.model, "usage": usage} | ({"warnings": warnings} if warnings else {})


async def transcriptions(exchange: HttpExchange) -> Response | Events:
    return await _transcribe(exchange, "transcribe")


async def translations(exchange: HttpExchange) -> Response | Events:
    return await _transcribe(exchange, "translate")


async def _transcribe(exchange: HttpExchange, task: str) -> Response | Events:
    exchange.fields = supported(exchange.fields, (), _NEUTRAL_FOR_AUDIO) | {"task": task}
    request = await exchange.form(_Upload)
    if request.model == "whisper-1" and all(
        each.name != request.model for each in exchange.inference.models(exchange.context).models
    ):
        request.model = None  # what programs written for OpenAI say
    if request.temperature and request.do_sample is None:
        request.do_sample = True
    if "word" in request.timestamp_granularities:
        if request.response_format != "verbose_json":
            raise InvalidRequest("The timestamp_granularities 'word' needs the response_format verbose_json.")
        request.words = True
    request.cues = request.response_format in ("srt", "vtt")
    if request.stream:
        if request.response_format not in ("json", "text"):
            raise InvalidRequest("The option 'stream' needs the response_format json or text.")
        return _transcript_events(exchange, request)
    reply = await exchange.run(exchange.inference.transcribe, request)
    write, media_type = _FORMATS[request.response_format]
    content = await exchange.compute(16 * len(reply.text), write, reply, task)
    flagged = ((b"x-seqserve-flagged", b"%d" % len(reply.warnings)),)
    return Response(content, 200, media_type, flagged + warning_headers(reply.warnings[:_MAX_WARNING_HEADERS]))


async def _transcript_events(exchange: HttpExchange, request: TranscribeRequest) -> Events:
    is_first = True
    async with aclosing(exchange.stream(exchange.inference.transcribe, request)) as events:
        async for each in events:
            if each is None:
                yield b""
            elif isinstance(each, Delta):
                text, is_first = each.text.lstrip() if is_first else each.text, False
                yield event(None, {"type": "transcript.text.delta", "delta": text})
            elif isinstance(each, TranscribeReply):
                usage = {"type": "tokens", **each.usage.model_dump()}
                usage["total_tokens"] = each.usage.input_tokens + each.usage.output_tokens
                yield event(None, _brief(each) | {"type": "transcript.text.done", "usage": usage})
    yield _DONE


def _brief(reply: TranscribeReply) -> Json:
    fields = {"text": reply.text.strip(), "usage": {"type": "duration", "seconds": reply.duration}}
    return fields | ({"warnings": reply.warnings} if reply.warnings else {})


def _verbose(reply: TranscribeReply, task: str) -> bytes:
    segments = [
        each.model_dump(include={"start", "end", "text", "avg_logprob", "no_speech_prob", "temperature"})
        | {"id": number, "seek": round(100 * each.window_start), "tokens": each.token_ids}
        | {"compression_ratio": compression_ratio(each.text)}
        for number, each in enumerate(reply.segments)
    ]
    words = [
        {"word": word.text.strip(), "start": word.start, "end": word.end, "probability": word.probability}
        for each in reply.segments
        for word in each.words
    ]
    language = "english" if task == "translate" else languages.name(reply.language or "und").lower()
    fields = {"task": task, "language": language, "duration": reply.duration, "segments": segments, "words": words}
    return to_json(_brief(reply) | fields)


_FORMATS: dict[str, tuple[Callable[[TranscribeReply, str], bytes], bytes]] = {
    "json": (lambda reply, _: to_json(_brief(reply)), b"application/json"),
    "verbose_json": (_verbose, b"application/json"),
    "text": (lambda reply, _: f"{reply.text.strip()}\n".encode(), b"text/plain; charset=utf-8"),
    "srt": (lambda reply, _: subtitles.srt(reply.cues).encode(), b"text/plain; charset=utf-8"),
    "vtt": (lambda reply, _: subtitles.vtt(reply.cues).encode(), b"text/vtt; charset=utf-8"),
}

ROUTES = [
    Route("GET", f"{_BASE}/models", list_models, dialect=_TEXT),
    Route("GET", f"{_BASE}/models/{{name}}", get_model, dialect=_TEXT),
    Route("POST", f"{_BASE}/completions", completions, method="generate", dialect=_TEXT),
    Route("POST", f"{_BASE}/chat/completions", chat, method="generate", dialect=_TEXT),
    *(
        Route(
            "POST",
            f"{_BASE}/audio/{handler.__name__}",
            handler,
            method="transcribe",
            dialect=_AUDIO,
            request=_Upload,
        )
        for handler in (transcriptions, translations)
    ),
]
