"""LibreTranslate's API."""

from collections.abc import Sequence
from itertools import starmap
from statistics import fmean
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, Field

from seqserve.api.http import native
from seqserve.api.http.compat.documents import Upload, download, findings
from seqserve.api.http.endpoint import Dialect, HttpExchange, Response, Route, Stream, to_json
from seqserve.contracts.schema import Texts, TranslateRequest, Translation
from seqserve.contracts.validation import validate
from seqserve.errors import Unavailable
from seqserve.formats import FORMATS
from seqserve.inference import sizes
from seqserve.text import detection, languages

Ranking = list[tuple[str, float]]

_DIALECT = Dialect(statuses={"unauthenticated": 403}, key_field="api_key")
_OWN_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}
_TEXTS_A_TURN = 16  # whose language is detected before a caller who has left is noticed
_TYPING_PAUSE = 500  # milliseconds after which an application sends what has been typed


class _Translate(BaseModel):
    q: Texts
    target: str
    source: str = "auto"
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0)


class _TranslateFile(Upload):
    target: str
    source: str = "auto"


class _Detect(BaseModel):
    q: Texts


async def translate(exchange: HttpExchange) -> Response:
    given = validate(_Translate, {n: v for n, v in exchange.fields.items() if v != "" or n == "q"}, strict=False)
    source, target = (_OWN_CODES.get(code, code) for code in (given.source, given.target))
    request = TranslateRequest(text=given.q, source=source, target=target, format=given.format)
    if given.alternatives:
        request.num_beams = request.num_return_sequences = given.alternatives + 1
    translations = (await exchange.run(exchange.inference.translate, request)).translations

    columns: dict[str, list[Any]] = {"translatedText": [translation.text for translation in translations]}
    if source.lower() == "auto":
        sources, found = _sources(exchange), [translation.source for translation in translations]
        rankings = await _rankings(
            exchange, [(text, [*sources, own]) for text, own in zip(request.texts, found, strict=True)]
        )
        columns["detectedLanguage"] = [_guess(own, dict(each)[own]) for own, each in zip(found, rankings, strict=True)]
    if given.alternatives:
        columns["alternatives"] = await exchange.compute(
            len(exchange.body) * given.alternatives, lambda: list(map(_alternatives, translations))
        )
    if any(translation.warnings for translation in translations):
        columns["warnings"] = [translation.warnings for translation in translations]
        columns["flags"] = [translation.flags for translation in translations]
    return Response(to_json({name: rows[0] if isinstance(given.q, str) else rows for name, rows in columns.items()}))


def _alternatives(translation: Translation) -> list[str]:
    """Beams that differ in their tokens may have the same text."""
    distinct: dict[str, str] = {}
    for text in (translation.text, *translation.alternatives):
        distinct.setdefault(" ".join(text.split()), text)
    return list(distinct.values())[1:]


async def translate_file(exchange: HttpExchange) -> Response:
    given = await exchange.form(_TranslateFile)
    source, target = (_OWN_CODES.get(code, code) for code in (given.source, given.target))
    request = given.request(exchange.file_name(), source=source, target=target)
    id, document = await exchange.inference.documents.translate(request, exchange.context, exchange.idempotency_key)
    name = quote(document.result_name[-200:], safe="", errors="replace")
    return Response(
        to_json({"translatedFileUrl": f"{_origin(exchange)}/download_file/{id}.{name}", **findings(document)})
    )


def _origin(exchange: HttpExchange) -> str:
    """This server's address as the caller knows it, which a proxy may have changed."""

    def forwarded(name: str) -> str:
        values: str = exchange.headers.get(f"x-forwarded-{name}", "")
        return values.partition(",")[0].strip()

    scheme = forwarded("proto") or ("https" if exchange.inference.settings.tls_cert else "http")
    host = forwarded("host") or exchange.headers.get("host", "localhost")
    return f"{scheme}://{host}{forwarded('prefix').rstrip('/')}"


async def download_file(exchange: HttpExchange) -> Stream:
    """It takes no key, since it is a link for a browser: the id in it cannot be guessed."""
    documents, id = exchange.inference.documents, exchange.path["name"].partition(".")[0]
    return download(await documents.linked(id), documents.content(id))


async def detect(exchange: HttpExchange) -> Response:
    """Among all languages, served or not. A doubtful text goes to one that can be translated from."""
    given = validate(_Detect, exchange.fields).q
    texts = [given] if isinstance(given, str) else given
    sizes.of_texts(exchange.inference.settings, texts, [])
    if not (sources := _sources(exchange)):
        raise Unavailable("No translation model is ready, so there are no languages to choose among; see /v1/models.")
    await exchange.inference.count_request(exchange.context)
    rankings = await _rankings(exchange, [(text, sources) for text in texts])
    guesses = [_guess(*entry) for entry in (rankings[0] if len(texts) == 1 else _overall(texts, rankings))]
    return Response(to_json(guesses[:1] + [guess for guess in guesses[1:] if guess["confidence"]]))


def _overall(texts: list[str], rankings: list[Ranking]) -> Ranking:
    """The languages that the texts are in, that of most text first, each with its mean confidence."""
    confidences: dict[str, list[float]] = {}
    amounts: dict[str, float] = {}
    for text, [(language, confidence), *_] in zip(texts, rankings, strict=True):
        confidences.setdefault(language, []).append(confidence)
        amounts[language] = amounts.get(language, 0) + confidence * len(text)
    return [(code, fmean(confidences[code])) for code in sorted(amounts, key=lambda code: -amounts[code])]


async def _rankings(exchange: HttpExchange, questions: list[tuple[str, list[str]]]) -> list[Ranking]:
    """Of each text, given the languages that are expected for it."""
    rankings: list[Ranking] = []
    for start in range(0, len(questions), _TEXTS_A_TURN):
        detections = starmap(detection.detect, questions[start : start + _TEXTS_A_TURN])
        await exchange.inference.executor.run(exchange.context, rankings.extend, detections)
    return rankings


def _sources(exchange: HttpExchange) -> list[str]:
    return list(
        dict.fromkeys(code for model in exchange.inference.generating(exchange.context) for code in model.pairs.sources)
    )


def _guess(language: str, confidence: float) -> dict[str, Any]:
    return {"confidence": float(round(100 * confidence)), "language": language}


async def list_languages(exchange: HttpExchange) -> Response:
    return Response(to_json([_language(code) | {"targets": targets} for code, targets in _targets(exchange).items()]))


async def frontend_settings(exchange: HttpExchange) -> Response:
    settings, table = exchange.inference.settings, _targets(exchange)
    source = "en" if table.get("en") else next(iter(table), "en")
    return Response(
        to_json(
            {
                "apiKeys": settings.needs_api_key,
                "keyRequired": settings.needs_api_key,
                "charLimit": settings.max_characters,
                "frontendTimeout": _TYPING_PAUSE,
                "suggestions": False,
                "filesTranslation": True,
                "supportedFilesFormat": [suffix for format in FORMATS.values() for suffix in format.suffixes],
                "language": {
                    "source": _language(source),
                    "target": _language(next(iter(table.get(source, ())), source)),
                },
            }
        )
    )


async def health(exchange: HttpExchange) -> Response:
    await native.ready(exchange)
    return Response(to_json({"status": "ok"}))


def _language(code: str) -> dict[str, Any]:
    return {"code": code, "name": languages.name(code)}


def _targets(exchange: HttpExchange) -> dict[str, Sequence[str]]:
    """Clients look a target's name up among the languages, so one that is only a target is listed too, last."""
    table = languages.merged(model.pairs for model in exchange.inference.generating(exchange.context))
    return {**table} | {code: [] for code in sorted(set().union(*table.values())) if code not in table}


ROUTES = [
    Route("POST", "/translate", translate, method="translate", dialect=_DIALECT),
    Route(
        "POST",
        "/translate_file",
        translate_file,
        dialect=_DIALECT,
        request=_TranslateFile,
        limit=lambda s: s.max_file_bytes,
    ),
    Route("GET", "/download_file/{name}", download_file, "open", dialect=_DIALECT),
    Route("POST", "/detect", detect, dialect=_DIALECT),
    Route("GET POST", "/languages", list_languages, "open", dialect=_DIALECT),
    Route("GET", "/frontend/settings", frontend_settings, "open", dialect=_DIALECT),
    Route("GET", "/health", health, "open", dialect=_DIALECT, is_probe=True),
]
