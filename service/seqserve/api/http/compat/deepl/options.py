"""DeepL's errors, language codes, and the options that texts and documents share."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from seqserve.api.http.endpoint import Dialect, HttpExchange
from seqserve.contracts.glossaries import Dictionary
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.text import languages

# Clients retry every 5xx, and an input that broke the model would break it again.
DIALECT = Dialect("message", {"unauthenticated": 403, "internal": 422}, key_field="auth_key")

# Options that are hints or change nothing here, with the values for which that is so.
_HARMLESS = {
    "formality": ("default", "prefer_more", "prefer_less"),
    "model_type": ("latency_optimized", "quality_optimized", "prefer_quality_optimized"),
    "tag_handling_version": ("v1", "v2"),
} | dict.fromkeys(
    ("preserve_formatting", "show_billed_characters", "enable_beta_languages"), ("0", "1", "false", "true")
)
_MOST_ITEMS = 1000


def _items(value: Any) -> Any:
    """A form has a list as one field with commas, or as several fields."""
    parts = value[: _MOST_ITEMS + 1] if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        return value
    return [item.strip() for item in ",".join(parts).split(",", _MOST_ITEMS) if item.strip()]


Items = Annotated[list[str], Field(max_length=_MOST_ITEMS, fail_fast=True), BeforeValidator(_items)]
Code = Annotated[str, Field(max_length=40)]


class Options(BaseModel):
    target_lang: Code
    source_lang: Code | None = None
    glossary_id: str | None = None
    glossary_ids: Items = []

    async def glossary(self, exchange: HttpExchange) -> str | dict[str, str] | None:
        """As our own requests take it. Of several glossaries that have a term, the first decides."""
        ids = [self.glossary_id, *self.glossary_ids] if self.glossary_id else self.glossary_ids
        if len(ids) <= 1:
            return ids[0] if ids else None
        if len(ids) > 5 or not self.source_lang:
            raise InvalidRequest("`glossary_ids` takes at most 5 glossaries, and needs `source_lang`.")
        entries: dict[str, str] = {}
        for id in reversed(ids):
            dictionaries = (await exchange.inference.glossaries.read(id, exchange.context)).dictionaries
            if not (own := find(dictionaries, self.source_lang, self.target_lang)):
                raise InvalidRequest(f"The glossary {id} has no terms for these languages; leave it out.")
            entries |= own.entries
        return entries


def stated(fields: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The fields that are not empty. One that would change the result and is not `known` is refused by name."""
    for name, value in fields.items():
        if name in known or value in (None, "", []):
            continue
        if name not in _HARMLESS:
            raise InvalidRequest(f"The option {quote(name)} is not supported by this server; leave it out.")
        if isinstance(value, list | dict) or str(value).lower() not in _HARMLESS[name]:
            raise InvalidRequest(
                f"The option {name!r} is not supported with this value; "
                f"leave it out, or use {' or '.join(_HARMLESS[name])}."
            )
    return {name: fields[name] for name in known if name in fields and (name == "text" or fields[name] not in ("", []))}


def base(code: str) -> str:
    """DeepL's sources and glossaries have no region or script."""
    return code.partition("-")[0].lower()


def find(dictionaries: list[Dictionary], source: str, target: str) -> Dictionary | None:
    def fits(own: str | None, asked: str) -> bool:
        return not own or languages.parse(own).language == languages.parse(asked).language

    return next((own for own in dictionaries if fits(own.source, source) and fits(own.target, target)), None)
