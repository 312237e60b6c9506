"""Hugging Face's inference API under /hf/NAME: translation, summarisation, text generation and speech recognition.

A request does not name its task. The model and the parameters decide, and a reply has the field of each text task.
"""

import base64
from collections.abc import Container
from contextlib import aclosing
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from seqserve.api.http.compat.foreign import supported
from seqserve.api.http.endpoint import Dialect, Events, HttpExchange, Response, Route, event, to_json
from seqserve.api.http.transport import body
from seqserve.contracts.options import DecodingOptions
from seqserve.contracts.schema import Delta, GenerateReply, GenerateRequest, Output, Texts, TranslateRequest
from seqserve.contracts.speech import TranscribeRequest
from seqserve.contracts.summaries import SummarizeRequest
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, SeqserveError, TooLarge
from seqserve.inference.model import GeneratingListing
from seqserve.tasks.summarize.task import settings_of

Json = dict[str, Any]

_ERROR_TYPES = {"invalid_request": "validation", "too_large": "validation", "overloaded": "overloaded"}
_NESTED = ("generate_parameters", "generation_parameters", "generate_kwargs")  # options of `transformers.generate`
_SUMMARIZATION = {"clean_up_tokenization_spaces", "generate_parameters", "truncation"}  # what that method may send
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("best_of", "typical_p", "num_beam_groups"), (1,)),
    **dict.fromkeys(("frequency_penalty", "top_n_tokens", "penalty_alpha", "epsilon_cutoff", "eta_cutoff"), (0,)),
    **dict.fromkeys(("watermark", "decoder_input_details"), (False,)),
    **dict.fromkeys(("adapter_id", "grammar", "truncate"), ()),  # that `truncate` keeps an input's end
}


class _Errors(Dialect):
    def describe(self, error: SeqserveError) -> Json:
        kind = {"error_type": _ERROR_TYPES[error.code]} if error.code in _ERROR_TYPES else {}
        return super().describe(error) | kind


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: Texts
    parameters: Json = {}
    stream: bool = False
    options: Json = {}  # about caches and waiting

    @property
    def texts(self) -> list[str]:
        return [self.inputs] if isinstance(self.inputs, str) else self.inputs


class _Own(BaseModel):
    """The parameters that have another name or meaning here. The rest go on as they are."""

    src_lang: str | None = None
    tgt_lang: str | None = None
    truncation: bool | Literal["do_not_truncate", "longest_first", "only_first"] = False
    clean_up_tokenization_spaces: bool | None = None
    max_length: int | None = Field(None, ge=2)
    min_length: int | None = Field(None, ge=0)
    details: bool = False
    return_full_text: bool = False
    return_timestamps: bool | Literal["word"] = False

    @property
    def truncates(self) -> bool:
        return self.truncation not in (False, "do_not_truncate")


async def infer(exchange: HttpExchange) -> Response | Events:
    model = exchange.inference.find(exchange.path["name"], None, exchange.context)
    if not isinstance(model, GeneratingListing):
        raise InvalidRequest(f"{model.name!r} takes tensors; use /v1/predict.")
    if model.kind == "speech":
        exchange.method = "transcribe"
        return await _transcribe(exchange, model)
    given = await _read(exchange, exchange.inference.settings.max_text_bytes)
    own, options = _parameters(given.parameters, model)
    if own.src_lang or own.tgt_lang or _only_translates(model, given, own, options):
        exchange.method = "translate"
        return await _translate(exchange, model, given, own, options)
    if _asks_for_summary(model, given, own, options):
        exchange.method = "summarize"
        return await _summarize(exchange, model, given, own, options)
    options |= {"input": given.inputs, "stream": given.stream, "scores": own.details, "token_texts": own.details}
    request = validate(GenerateRequest, options | {"truncate": own.truncates})
    special = {*model.manifest.tokenizer.special, *model.manifest.generation.ends}
    if given.stream:
        if len(request.inputs) > 1:
            raise InvalidRequest("A stream takes one input; send several requests.")
        return _events(exchange, request, own, special)
    reply = await exchange.run(exchange.inference.generate, request)
    return Response(await exchange.compute(32 * reply.usage.output_tokens, _generated, request, reply, own, special))


async def _read(exchange: HttpExchange, limit: int) -> _Body:
    """The route's own limit is that of a bare sound file."""
    if len(exchange.body) > limit:
        raise TooLarge(f"A JSON body for this model may have {int(limit)} bytes; send less, or sound as a bare file.")
    return validate(_Body, await exchange.json())


def _parameters(parameters: Json, model: GeneratingListing) -> tuple[_Own, Json]:
    """The second are fields of our own request."""
    options = supported(parameters, (*_NESTED, "use_cache"), _NEUTRAL)
    if options.keys() & {"temperature", "top_k", "top_p"} and "num_beams" not in options:
        options.setdefault("do_sample", True)  # as Text Generation Inference does
    for name in _NESTED:
        options |= supported(parameters.get(name) or {}, ("use_cache",), _NEUTRAL)
    own = validate(_Own, options)
    if own.clean_up_tokenization_spaces not in (None, model.manifest.tokenizer.clean_up):
        raise InvalidRequest("The option 'clean_up_tokenization_spaces' is the checkpoint's own here; leave it out.")
    lengths = {"max_new_tokens": own.max_length, "min_new_tokens": own.min_length}  # these count the start token
    options = {name: length - 1 for name, length in lengths.items() if length} | options | {"model": model.name}
    return own, {name: value for name, value in options.items() if name not in _Own.model_fields}


def _needs_generate(given: _Body, own: _Own, options: Json) -> bool:
    is_plain = options.keys() <= {"model", "seed", *DecodingOptions.model_fields}
    return not is_plain or given.stream or own.details or own.return_full_text


def _asks_for_summary(model: GeneratingListing, given: _Body, own: _Own, options: Json) -> bool:
    """Whether the model does nothing else, or the body is as the client's `summarization` writes it.

    `text_generation` always states `stream`. A text that begins with another task's prefix asks for that task.
    """
    if "stream" in given.model_fields_set or _needs_generate(given, own, options):
        return False
    if not (settings := settings_of(model)):
        return False
    if model.manifest.summarization and not settings.prefix:
        return True
    others = tuple(pairs.prefix for pairs in model.manifest.languages if pairs.prefix)
    is_from_client = "parameters" in given.model_fields_set and given.parameters.keys() <= _SUMMARIZATION
    return is_from_client and not any(text.startswith(others) for text in given.texts)


async def _summarize(
    exchange: HttpExchange, model: GeneratingListing, given: _Body, own: _Own, options: Json
) -> Response:
    """The task adds the model's prefix, which callers of Hugging Face's API may have written themselves."""
    prefix = settings.prefix if (settings := settings_of(model)) else ""
    texts = [text.removeprefix(prefix) for text in given.texts]
    request = validate(SummarizeRequest, options | {"text": texts, "truncate": own.truncates})
    reply = await exchange.run(exchange.inference.summarize, request)
    results = [_result(text, each.warnings) for each in reply.summaries for text in (each.text, *each.alternatives)]
    return Response(to_json(results))


def _only_translates(model: GeneratingListing, given: _Body, own: _Own, options: Json) -> bool:
    """Whether the model has one pair, needs no prefix for it, and is asked for nothing that only `generate` has."""
    if len(model.pairs) != 1 or _needs_generate(given, own, options):
        return False
    [(source, [target])] = model.pairs.table().items()
    return not model.pairs.require(source, target).prefix


async def _translate(
    exchange: HttpExchange, model: GeneratingListing, given: _Body, own: _Own, options: Json
) -> Response:
    if given.stream or own.details or own.return_full_text:
        raise InvalidRequest("The options 'stream', 'details' and 'return_full_text' are not for translation.")
    source, target = own.src_lang, own.tgt_lang
    if not target:
        if len(model.pairs) != 1:
            raise InvalidRequest("The option 'tgt_lang' is missing; add it.")
        [(only_source, [target])] = model.pairs.table().items()
        source = source or only_source
    request = validate(TranslateRequest, options | {"text": given.inputs, "source": source, "target": target})
    reply = await exchange.run(exchange.inference.translate, request)
    results = [
        _result(text, each.warnings) | ({"flags": each.flags} if each.flags else {})
        for each in reply.translations
        for text in (each.text, *each.alternatives)
    ]
    return Response(to_json(results))


def _result(text: str, warnings: list[str]) -> Json:
    fields: Json = dict.fromkeys(("generated_text", "summary_text", "translation_text"), text)
    return fields | ({"warnings": warnings} if warnings else {})


def _generated(request: GenerateRequest, reply: GenerateReply, own: _Own, special: Container[int]) -> bytes:
    results = []
    for given, output in zip(request.inputs, reply.outputs, strict=True):
        details = {"details": _details(request, output) | {"prefill": [], "tokens": _tokens(output, special)}}
        results.append(_result(given * own.return_full_text + output.text, output.warnings))
        results[-1] |= details if own.details else {}
        results += [_result(given * own.return_full_text + each.text, []) for each in output.alternatives]
    return to_json(results)


def _details(request: GenerateRequest, output: Output) -> Json:
    spelt = "".join(output.token_texts or ())
    reason = "stop_sequence" if any(stop in spelt for stop in request.stops) else "eos_token"
    reason = "length" if output.finish_reason == "length" else reason
    return {"finish_reason": reason, "generated_tokens": len(output.token_ids), "seed": request.seed}


def _tokens(output: Output, special: Container[int]) -> list[Json]:
    rows = zip(output.token_ids, output.token_texts or (), output.token_log_probs or (), strict=False)
    return [{"id": token, "text": text, "logprob": value, "special": token in special} for token, text, value in rows]


async def _events(exchange: HttpExchange, request: GenerateRequest, own: _Own, special: Container[int]) -> Events:
    """Deltas have no ids or scores, so with `details` the tokens come together at the end."""

    def piece(text: str) -> Json:
        return {"id": None, "text": text, "logprob": None, "special": False}

    sent = 0
    async with aclosing(exchange.stream(exchange.inference.generate, request)) as events:
        async for each in events:
            if each is None:
                yield b""
            elif isinstance(each, Delta) and not own.details:
                yield event(None, {"index": (sent := sent + 1), "token": piece(each.text)})
            elif isinstance(each, GenerateReply):
                [output] = each.outputs
                *tokens, last = _tokens(output, special) or [piece("")]
                for token in tokens:
                    yield event(None, {"index": (sent := sent + 1), "token": token})
                details = _details(request, output) | {"input_length": each.usage.input_tokens}
                text = request.inputs[0] * own.return_full_text + output.text
                final = {"generated_text": text, "details": details if own.details else None}
                warnings = {"warnings": output.warnings} if output.warnings else {}
                yield event(None, {"index": sent + 1, "token": last} | final | warnings)


async def _transcribe(exchange: HttpExchange, model: GeneratingListing) -> Response:
    """The body is the sound file, or JSON that holds it in base64."""
    sound, parameters = exchange.body, {}
    if body.looks_like_json(sound):
        given = await _read(exchange, exchange.inference.settings.max_file_bytes)
        if given.stream or not isinstance(given.inputs, str):
            raise InvalidRequest("Speech recognition takes one recording, and no 'stream'; see /v1/transcribe.")
        sound, parameters = await exchange.compute(len(sound), _from_base64, given.inputs), given.parameters
    own, options = _parameters(parameters, model)
    options |= {"words": True} if own.return_timestamps == "word" else {}
    reply = await exchange.run(exchange.inference.transcribe, validate(TranscribeRequest, options | {"file": sound}))
    result: Json = {"text": reply.text} | ({"warnings": reply.warnings} if reply.warnings else {})
    if own.return_timestamps:
        chunks = [word for segment in reply.segments for word in segment.words] or reply.segments
        result["chunks"] = [{"text": each.text, "timestamp": [each.start, each.end]} for each in chunks]
    return Response(to_json(result))


def _from_base64(text: str, size: int = 1 << 20) -> bytes:
    """In pieces, since decoding holds the interpreter."""
    try:
        return b"".join(base64.b64decode(text[at : at + size], validate=True) for at in range(0, len(text), size))
    except ValueError:
        raise InvalidRequest("The field 'inputs' must be a sound file in base64; no path or URL is opened.") from None


ROUTES = [
    Route(
        "POST",
        "/hf/{name}",
        infer,
        method="generate",
        dialect=_Errors(error_event=None),
        limit=lambda settings: max(settings.max_audio_bytes, settings.max_text_bytes),
    )
]
