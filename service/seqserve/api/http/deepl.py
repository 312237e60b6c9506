"""DeepL's API v2, for text."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel

from seqserve.api.http.endpoint import Dialect, HttpExchange, Response, Route, to_json
from seqserve.contracts.schema import Texts, TranslateRequest
from seqserve.contracts.validation import quote, validate
from seqserve.errors import InvalidRequest
from seqserve.text import languages

# Clients retry every 5xx, and an input that broke the model would break it again.
_DIALECT = Dialect("message", {"unauthenticated": 403, "internal": 422}, key_field="auth_key")
_SPLITS: dict[str, Literal["none", "sentences", "paragraphs"]] = {
    "0": "none",
    "1": "sentences",
    "nonewlines": "paragraphs",
}
_VARIANTS = {"en": ["en-GB", "en-US"], "pt": ["pt-BR", "pt-PT"]}  # clients refuse the bare targets
_NO_LIMIT = 10**12
# Options that change nothing here, or that only state a preference, with the values for which that is so.
_HARMLESS = {
    "formality": ("default", "prefer_more", "prefer_less"),
    "model_type": ("latency_optimized", "prefer_quality_optimized"),
    "tag_handling": ("html",),
    "tag_handling_version": ("v1", "v2"),
} | dict.fromkeys(
    ("preserve_formatting", "outline_detection", "show_billed_characters", "enable_beta_languages"),
    ("0", "1", "false", "true"),
)

_usage: Counter[str] = Counter()


class _Translate(BaseModel):
    text: Texts
    target_lang: str
    source_lang: str | None = None
    split_sentences: Literal["0", "1", "nonewlines", 0, 1] | None = None


class _Languages(BaseModel):
    type: Literal["source", "target"] = "source"


async def translate(exchange: HttpExchange) -> Response:
    fields = {name: value for name, value in exchange.fields.items() if name == "text" or value not in (None, "", [])}
    _refuse_unsupported(fields)
    given = validate(_Translate, fields)
    is_html = "tag_handling" in fields
    split = ("nonewlines" if is_html else "1") if given.split_sentences is None else str(given.split_sentences)
    request = TranslateRequest(
        text=given.text,
        source=given.source_lang,
        target=given.target_lang,
        format="html" if is_html else "text",
        split=_SPLITS[split],
    )
    reply = await exchange.run(exchange.inference.translate, request)
    _usage["characters"] += sum(map(len, request.texts))
    translations = [
        {"text": result.text, "detected_source_language": _source(result.source), "billed_characters": len(text)}
        | ({"warnings": result.warnings} if result.warnings else {})
        for text, result in zip(request.texts, reply.translations, strict=True)
    ]
    return Response(to_json({"translations": translations}))


def _refuse_unsupported(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if name in _Translate.model_fields:
            continue
        if name not in _HARMLESS:
            raise InvalidRequest(f"The option {quote(name)} is not supported by this server; leave it out.")
        if str(value).lower() not in _HARMLESS[name]:
            raise InvalidRequest(
                f"The option {name!r} is not supported with the value {quote(str(value))}; "
                f"leave it out, or use {' or '.join(_HARMLESS[name])}."
            )


async def list_languages(exchange: HttpExchange) -> Response:
    table = languages.merged(model.pairs for model in exchange.inference.generating())
    if validate(_Languages, exchange.fields).type == "source":
        return Response(to_json([_language(code) for code in sorted(set(map(_source, table)))]))
    targets = {variant for codes in table.values() for code in codes for variant in _VARIANTS.get(code, [code])}
    return Response(to_json([_language(code) | {"supports_formality": False} for code in sorted(targets)]))


def _source(code: str) -> str:
    return code.partition("-")[0].upper()  # DeepL's sources have no region or script


def _language(code: str) -> dict[str, Any]:
    return {"language": code.upper(), "name": languages.name(code)}


async def usage(exchange: HttpExchange) -> Response:
    """What this replica has translated through this API since it started."""
    return Response(to_json({"character_count": _usage["characters"], "character_limit": _NO_LIMIT}))


ROUTES = [
    Route("POST GET", "/v2/translate", translate, method="translate", dialect=_DIALECT),
    Route("GET POST", "/v2/languages", list_languages, dialect=_DIALECT),
    Route("GET POST", "/v2/usage", usage, dialect=_DIALECT),
]
