"""LibreTranslate's API."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from seqserve.api import work
from seqserve.api.http.endpoint import Dialect, HttpExchange, Response, Route, to_json
from seqserve.contracts.schema import Texts, TranslateRequest, Translation
from seqserve.contracts.validation import validate
from seqserve.errors import Unavailable
from seqserve.text import detection, languages

_DIALECT = Dialect(statuses={"unauthenticated": 403}, key_field="api_key")
_OWN_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}
_DETECTION_BYTES = 8 << 10  # parsing so many takes as long as detecting one text's language


class _Translate(BaseModel):
    q: Texts
    target: str
    source: str = "auto"
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0)


class _Detect(BaseModel):
    q: str


async def translate(exchange: HttpExchange) -> Response:
    given = validate(_Translate, {n: v for n, v in exchange.fields.items() if v != "" or n == "q"}, strict=False)
    source, target = (_OWN_CODES.get(code, code) for code in (given.source, given.target))
    request = TranslateRequest(text=given.q, source=source, target=target, format=given.format)
    if given.alternatives:
        request.num_beams = request.num_return_sequences = given.alternatives + 1
    translations = (await exchange.run(exchange.inference.translate, request)).translations

    columns: dict[str, list[Any]] = {"translatedText": [translation.text for translation in translations]}
    if source.lower() == "auto":
        size = _DETECTION_BYTES * len(translations)
        columns["detectedLanguage"] = await work.run(size, _detected, request.texts, translations, _sources(exchange))
    if given.alternatives:
        columns["alternatives"] = [translation.alternatives for translation in translations]
    if any(translation.warnings for translation in translations):
        columns["warnings"] = [translation.warnings for translation in translations]
        columns["flags"] = [translation.flags for translation in translations]
    return Response(to_json({name: rows[0] if isinstance(given.q, str) else rows for name, rows in columns.items()}))


def _detected(texts: list[str], translations: list[Translation], offered: list[str]) -> list[dict[str, Any]]:
    guesses = []
    for text, translation in zip(texts, translations, strict=True):
        work.checkpoint()
        confidences = dict(detection.detect(text, [*offered, translation.source]))
        guesses.append(_guess(translation.source, confidences[translation.source]))
    return guesses


async def detect(exchange: HttpExchange) -> Response:
    """Among all languages, served or not. A doubtful text goes to one that can be translated from."""
    text = validate(_Detect, exchange.fields).q
    if not (sources := _sources(exchange)):
        raise Unavailable("No translation model is ready, so there are no languages to choose among; see /v1/models.")
    guesses = [_guess(*entry) for entry in await asyncio.to_thread(detection.detect, text, sources)]
    return Response(to_json(guesses[:1] + [guess for guess in guesses[1:] if guess["confidence"]]))


def _sources(exchange: HttpExchange) -> list[str]:
    return list(dict.fromkeys(code for model in exchange.inference.generating() for code in model.pairs.sources))


def _guess(language: str, confidence: float) -> dict[str, Any]:
    return {"confidence": float(round(100 * confidence)), "language": language}


async def list_languages(exchange: HttpExchange) -> Response:
    table = _targets(exchange)
    return Response(to_json([{"code": code, "name": languages.name(code), "targets": table[code]} for code in table]))


def _targets(exchange: HttpExchange) -> dict[str, Sequence[str]]:
    """Clients look a target's name up among the languages, so one that is only a target is listed too, last."""
    table = languages.merged(model.pairs for model in exchange.inference.generating())
    return {**table} | {code: [] for code in sorted(set().union(*table.values())) if code not in table}


ROUTES = [
    Route("POST", "/translate", translate, method="translate", dialect=_DIALECT),
    Route("POST", "/detect", detect, dialect=_DIALECT),
    Route("GET POST", "/languages", list_languages, "open", dialect=_DIALECT),
]
