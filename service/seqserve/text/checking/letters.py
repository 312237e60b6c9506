"""Which letter a model meant by its unknown token. t5-small has no Ö, and writes <unk>ffnen."""

from functools import cached_property, lru_cache

import regex

from seqserve.text import detection
from seqserve.text.checking.locales import Locale
from seqserve.text.marked import UNKNOWN
from seqserve.text.tokenizers import Tokenizer

_WORD = regex.compile(rf"(?<![\w{UNKNOWN}])(\p{{L}}{{0,30}}+){UNKNOWN}(\p{{L}}{{0,30}}+)(?![\w{UNKNOWN}])")
_LIGATURES = {"œ": "oe"}
_MIN_SHARED_LETTERS = 4  # letters that a known word shares with a guess


class Letters:
    """It guesses only where the vocabulary or CLDR has a word that begins with the guess, and none with another."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._letter = lru_cache(maxsize=4096)(self._guess)
        self._capitals = lru_cache(maxsize=64)(self._unwritable_capitals)

    def restored(self, text: str, locale: Locale) -> str:
        return _WORD.sub(lambda word: word[1] + self._letter(word[1], word[2], locale) + word[2], text)

    def _guess(self, head: str, tail: str, locale: Locale) -> str:
        if not head and (capital := self._capital(tail, locale)):
            return capital
        for ligature, spelt in _LIGATURES.items():
            if ligature in locale.letters and tail[1:] and f"{head}{spelt}{tail[:2]}".lower() in self._pieces:
                return ligature
        return UNKNOWN

    def _capital(self, tail: str, locale: Locale) -> str | None:
        letters = self._capitals(locale)
        if not tail:
            alone = [letter for letter in letters if f" {letter} " in locale.names]
            return alone[0].upper() if len(alone) == 1 else None
        known = f"{self._pieces} {locale.names}"
        starts = {letter: _shared(f" {letter}{tail}\n", known) - 1 for letter in letters}
        insides = {letter: _shared(f"{letter}{tail}\n", known) for letter in letters}
        for letter in letters:
            start, inside = (
                max((own[each] for each in letters if each != letter), default=0) for own in (starts, insides)
            )
            if insides[letter] < inside:
                continue
            if starts[letter] > start and starts[letter] >= _MIN_SHARED_LETTERS - (
                insides[letter] > inside or not tail[1:]
            ):
                return letter.upper()
            # Inside a word, "öpfe" is no evidence for "Öpfel" unless the detector agrees.
            if (
                starts[letter] >= start
                and insides[letter] >= max(_MIN_SHARED_LETTERS, inside + 2)
                and _is_likeliest(letter, tail, letters, locale)
            ):
                return letter.upper()
        return None

    def _unwritable_capitals(self, locale: Locale) -> list[str]:
        writes = self._tokenizer.can_write
        return [each for each in locale.letters if not each.upper()[1:] and writes(each) and not writes(each.upper())]

    @cached_property
    def _pieces(self) -> str:
        """A line for each, in lower case, with a space before those that begin a word."""
        return "\n".join(self._tokenizer.target_pieces()).replace("▁", " ").lower() + "\n"


def _shared(word: str, known: str) -> int:
    """How many of its first characters occur together."""
    return next((length for length in range(len(word)) if word[: length + 1] not in known), len(word))


def _is_likeliest(letter: str, tail: str, letters: list[str], locale: Locale) -> bool:
    found = {each: detection.likelihoods(f" {each}{tail} ").get(locale.language, 0) for each in letters}
    return all(found[letter] > 2 * found[each] for each in letters if each != letter)
