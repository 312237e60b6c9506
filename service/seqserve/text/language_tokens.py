"""Language tokens that a caller types into a raw input, as users of transformers do."""

import re
from dataclasses import replace

from seqserve.errors import InvalidRequest
from seqserve.store.manifest import Manifest
from seqserve.text.languages import RAW, Pair

_MARIAN_TAG = re.compile(r">>([^<>\s]{1,35})<<")
_ENGLISH = ("eng_Latn", "en_XX", "en")  # what the tokenizers of NLLB, mBART and M2M100 assume
_MAX_LISTED_TAGS = 30


class TypedLanguages:
    def __init__(self, manifest: Manifest) -> None:
        self._is_marian, self._tokens = manifest.family == "marian", manifest.language_tokens
        self._ids = ids = self._tokens.ids if self._tokens else {}
        self.source_tokens: dict[str, int] = {}  # by spelling, where a source holds its own language
        self._default: int | None = None
        if self._tokens and self._tokens.source:
            self.source_tokens = {code if "_" in code else f"__{code}__": token for code, token in ids.items()}
            self._default = next((ids[code] for code in (self._tokens.default, *_ENGLISH) if code in ids), None)

    def read(self, text: str, asked: Pair) -> tuple[str, Pair]:
        """The text without its language token, and the pair that puts one in its place. Raises InvalidRequest."""
        bare, typed = self._marian_tag(text) if self._is_marian else self._source_token(text)
        if asked is not RAW:
            if typed is not None and typed not in (*asked.before, *asked.after):
                raise InvalidRequest("An input's language token contradicts the languages asked for; leave one out.")
            return bare, asked
        if (token := self._default if typed is None else typed) is None:
            return text, RAW
        is_last = self._tokens and self._tokens.source == "last"
        return bare, replace(RAW, after=(token,)) if is_last else replace(RAW, before=(token,))

    def _marian_tag(self, text: str) -> tuple[str, int | None]:
        if not (tag := _MARIAN_TAG.match(text.lstrip())):
            return text, None
        if tag[1] not in self._ids:
            tags = " ".join(f">>{code}<<" for code in list(self._ids)[:_MAX_LISTED_TAGS])
            known = f"its tags include {tags}" if tags else "it has one target language, so leave the tag out"
            raise InvalidRequest(f"This model has no language tag {tag[0]}; {known}.")
        return tag.string[tag.end() :], self._ids[tag[1]]

    def _source_token(self, text: str) -> tuple[str, int | None]:
        stripped = text.strip()
        for spelling, token in self.source_tokens.items():
            if stripped.startswith(spelling):
                return text.lstrip().removeprefix(spelling), token
            if stripped.endswith(spelling):
                return stripped.removesuffix(spelling).rstrip().removesuffix("</s>").rstrip(), token
        return text, None
