"""What a model's vocabulary says of source words: which are ordinary ones, and their usual letter case."""

import re
from functools import lru_cache

import regex

from seqserve.text.tokenizers import Tokenizer

_WORD = regex.compile(r"(?<![\p{L}\p{M}\d'’])\p{L}[\p{L}\p{M}]*+(?:['’]\p{L}++)?(?!\d)")
_CAPITALS = regex.compile(r"\b\p{Lu}{2,}+(?:[ ,'’-]{1,2}\p{Lu}++\b)++")
# `_CAPITALS` is slow, and cannot match ASCII text that lacks this.
_ASCII_CAPITALS = re.compile(r"[A-Z][A-Z][ ,'-]{1,2}[A-Z]")
_SENTENCE_START = regex.compile(r"(?:\A|[.!?] )[^\p{L}\d]{0,3}\p{Ll}")


class Lexicon:
    """A vocabulary has few pieces for a spelling that was common in training, and lower ids for commoner pieces."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._ids = lru_cache(maxsize=1 << 14)(tokenizer.encode)

    def is_word(self, word: str) -> bool:
        """Whether a word of the source language is likelier to be an ordinary one than a name."""
        if word.isupper():
            return len(word) > 1 and (self.pieces(word.lower()) < self.pieces(word) or self._usual(word).islower())
        return len(self._ids(word.lower())) <= len(self._ids(word))

    def pieces(self, word: str) -> int:
        return len(self._ids(word))

    def without_capitals(self, text: str) -> str:
        """Give a text, or a run of words, that is all in capitals its usual letter case."""
        if text.isupper():
            words = _WORD.findall(text)
            is_all_caps = any(map(self.is_word, words)) and (
                words[1:] or self.pieces(words[0]) > self.pieces(words[0].lower())
            )
            return self.recased(text) if is_all_caps else text
        if text.isascii() and not _ASCII_CAPITALS.search(text):
            return text

        def recase_run(run: "regex.Match[str]") -> str:
            words = _WORD.findall(run[0])
            return self._recased(run[0]) if sum(map(self.is_word, words)) > max(len(words) / 2, 1) else run[0]

        recased = _CAPITALS.sub(recase_run, text)
        return text if recased == text else _capitalised(recased) if text[0].isupper() else recased

    def recased(self, text: str) -> str:
        """Truecase the text: each word in its usual letter case, and a capital at the start of a sentence."""
        return _capitalised(self._recased(text))

    def _recased(self, text: str) -> str:
        return _WORD.sub(lambda word: self._usual(word[0]), text)

    def _usual(self, word: str) -> str:
        def rarity(spelling: str) -> tuple[int, int]:
            ids = self._ids(spelling)
            return len(ids), ids[0] if len(ids) == 1 else 0

        return min((word.lower(), word.capitalize(), word), key=rarity)


def _capitalised(text: str) -> str:
    return _SENTENCE_START.sub(lambda start: start[0].upper(), text)
