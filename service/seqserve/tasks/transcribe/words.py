"""An output's tokens as words, and their times."""

from typing import NamedTuple

import regex

from seqserve.audio.cues import UNSPACED
from seqserve.audio.windows import Window
from seqserve.tasks.transcribe.passes import Whisper

_MAX_CHARACTER_TOKENS = 4  # a character has up to four bytes
_LAST_WORD_STEPS, _CHARACTER_STEPS = 35, 3  # the longest that a segment's last word lasts, and more for each character
_OPENS_WORD = regex.compile(rf"\s|[\p{{Ps}}\p{{Pi}}]*(?!\p{{M}}){UNSPACED}|[\p{{Ps}}-]")
_ENDS_UNSPACED = regex.compile(rf"{UNSPACED}\p{{P}}*\Z")
_ONLY_OPENS = regex.compile(r"\s*[\p{Ps}\p{Pi}\"'¿¡-]*")


class Span(NamedTuple):
    """A word, with any space before it and the punctuation around it."""

    text: str
    first: int  # among the tokens
    last: int  # one past its own


class Timed(NamedTuple):
    """A `Span`, with its steps in the window."""

    text: str
    first: int
    last: int
    start: int
    end: int


def timed(whisper: Whisper, window: Window, tokens: list[int], first: int, last: int, starts: list[int]) -> list[Timed]:
    """A segment's words. None spans a pause that was left out, or goes on far into music or noise that follows."""
    found = []
    for word in split(whisper, tokens, first, last):
        start, end = starts[word.first], starts[word.last]
        if word.last >= last - 1:
            end = min(end, start + _LAST_WORD_STEPS + _CHARACTER_STEPS * len(word.text))
        found.append(Timed(*word, *window.main_stretch(start, end)))
    return found


def split(whisper: Whisper, tokens: list[int], first: int = 0, last: int | None = None) -> list[Span]:
    """In a script without spaces, a word is a token, or the tokens of one character. A hyphen begins a word."""
    words, last = list[Span](), len(tokens) if last is None else last
    while first < last:
        end = first + 1
        if whisper.is_text(tokens[first]):
            longest = min(first + _MAX_CHARACTER_TOKENS, last)
            while (text := whisper.text(tokens[first:end])).endswith("\ufffd") and end < longest:
                end += 1
            words.append(Span(text, first, end))
            while len(words) > 1 and words[-2].last == words[-1].first and _continues(words[-2].text, words[-1].text):
                words[-2:] = [Span(words[-2].text + words[-1].text, words[-2].first, end)]
        first = end
    return words


def _continues(word: str, text: str) -> bool:
    if _ONLY_OPENS.fullmatch(word) or text.strip() in ("!", "?", ":", ";", "»"):  # French sets these after a space
        return True
    return not (_OPENS_WORD.match(text) or (_ENDS_UNSPACED.search(word) and text[:1].isalnum()))
