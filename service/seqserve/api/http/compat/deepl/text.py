"""Texts, the lists of languages, and usage."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from seqserve.api.http.compat.deepl.options import DIALECT, Items, Options, base, stated
from seqserve.api.http.endpoint import HttpExchange, Response, Route, Stream, to_json
from seqserve.contracts.schema import Texts, TranslateRequest
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, SeqserveError
from seqserve.telemetry import usage as accounts
from seqserve.text import languages

_SPLITS: dict[str, Literal["none", "sentences", "paragraphs"]] = {
    "0": "none",
    "1": "sentences",
    "nonewlines": "paragraphs",
}
_SPLIT_NAMES = {"off": "0", "false": "0", "on": "1", "all": "1", "true": "1", "default": "1"}  # as clients call them
_VARIANTS = {"en": ["en-GB", "en-US"], "pt": ["pt-BR", "pt-PT"]}  # clients refuse the bare targets
_NO_LIMIT = 10**12
_PATIENCE = 4  # seconds; clients give up after 10 s of silence, and send the request again
_PADDED_HEADERS = ((b"content-type", b"application/json"), (b"x-accel-buffering", b"no"))


def _split_name(value: object) -> object:
    return _SPLIT_NAMES.get(name := str(value).lower(), name) if isinstance(value, str | int) else value


class _Translate(Options):
    text: Texts
    context: str = ""  # a hint, which a model that reads one sentence cannot take
    split_sentences: Annotated[Literal["0", "1", "nonewlines"], BeforeValidator(_split_name)] | None = None
    tag_handling: Literal["html", "xml"] | None = None
    outline_detection: bool = True
    ignore_tags: Items = Field([])
    splitting_tags: Items = Field([])
    non_splitting_tags: Items = Field([])


class _Languages(BaseModel):
    type: Literal["source", "target"] = "source"


async def translate(exchange: HttpExchange) -> Response | Stream:
    given = validate(_Translate, stated(exchange.fields, _Translate.model_fields), strict=False)
    is_html = given.tag_handling == "html"
    for name in ("ignore_tags", "splitting_tags", "non_splitting_tags"):
        if is_html and getattr(given, name):
            raise InvalidRequest(f'The option {name!r} needs tag_handling=xml; in HTML, use translate="no".')
    request = TranslateRequest(
        text=given.text,
        source=given.source_lang,
        target=given.target_lang,
        format=given.tag_handling or "text",
        split=_SPLITS[given.split_sentences or ("nonewlines" if is_html else "1")],
        glossary=await given.glossary(exchange),
        outline_detection=given.outline_detection,
        ignore_tags=given.ignore_tags,
        splitting_tags=given.splitting_tags,
        non_splitting_tags=given.non_splitting_tags,
    )
    reply = asyncio.create_task(_reply(exchange, request))
    try:
        await asyncio.wait([reply], timeout=_PATIENCE)
    except asyncio.CancelledError:
        reply.cancel()
        raise
    return Response(reply.result()) if reply.done() else Stream(_padded(reply), _PADDED_HEADERS)


async def _reply(exchange: HttpExchange, request: TranslateRequest) -> bytes:
    reply = await exchange.run(exchange.inference.translate, request)
    accounts.count_deepl_characters(exchange.context.tenant, sum(map(len, request.texts)))
    translations = [
        {"text": result.text, "detected_source_language": base(result.source).upper(), "billed_characters": len(text)}
        | ({"model_type_used": "latency_optimized"} if exchange.fields.get("model_type") else {})
        | ({"warnings": result.warnings, "flags": result.flags} if result.warnings else {})
        for text, result in zip(request.texts, reply.translations, strict=True)
    ]
    return to_json({"translations": translations})


async def _padded(reply: asyncio.Task[bytes]) -> AsyncGenerator[bytes, None]:
    """JSON may begin with spaces, and each of them renews the client's patience."""
    try:
        while not reply.done():
            yield b" "
            await asyncio.wait([reply], timeout=1)
        yield reply.result()
    except SeqserveError as error:
        # A proxy may hide that the connection is cut. A client takes no list for an empty one, but fails on this one.
        yield to_json({**DIALECT.describe(error), "translations": [None]})
        raise
    finally:
        reply.cancel()


async def list_languages(exchange: HttpExchange) -> Response:
    table = _table(exchange)
    if validate(_Languages, exchange.fields).type == "source":
        return Response(to_json([_language(code) for code in sorted(set(map(base, table)))]))
    targets = {variant for code in set().union(*table.values()) for variant in _VARIANTS.get(code, [code])}
    return Response(to_json([_language(code) | {"supports_formality": False} for code in sorted(targets)]))


async def list_glossary_pairs(exchange: HttpExchange) -> Response:
    def encoded(table: Mapping[str, Sequence[str]]) -> bytes:
        pairs = sorted({(base(source), base(target)) for source, targets in table.items() for target in targets})
        listed = [{"source_lang": source, "target_lang": target} for source, target in pairs if source != target]
        return to_json({"supported_languages": listed})

    return Response(await asyncio.to_thread(encoded, _table(exchange)))


def _table(exchange: HttpExchange) -> Mapping[str, Sequence[str]]:
    return languages.merged(model.pairs for model in exchange.inference.generating(exchange.context))


def _language(code: str) -> dict[str, Any]:
    return {"language": code.upper(), "name": languages.name(code)}


async def usage(exchange: HttpExchange) -> Response:
    """What this replica has translated for the caller's tenant through this API since it started."""
    totals = accounts.totals(await exchange.inference.metrics(), exchange.context.tenant)
    return Response(to_json({"character_count": int(totals["deepl_characters"]), "character_limit": _NO_LIMIT}))


ROUTES = [
    Route("POST GET", "/v2/translate", translate, method="translate", dialect=DIALECT),
    Route("GET POST", "/v2/languages", list_languages, dialect=DIALECT),
    Route("GET", "/v2/glossary-language-pairs", list_glossary_pairs, dialect=DIALECT),
    Route("GET POST", "/v2/usage", usage, dialect=DIALECT),
]
