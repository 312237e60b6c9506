"""Word alignment for inline elements: which run of a translation's words translates an element of the source.

A run's score is a plain sum of measures from 0 to 1, with no weights: its spelling against the element's and against
the element's own translation, whether its first and last words belong, and its punctuation, length and position.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import regex

from seqserve.text.marked import MARKS, SPANS, UNSPACED, Marked

_JOINER = r"['’]|(?<=\d)(?:[.,:](?=\d)|[ \xa0\u202f\u2009](?=\d{3}(?!\d)))"  # a number is one word
WORD = regex.compile(rf"(?V1)[{UNSPACED}{SPANS}]\p{{M}}*|[\w--{UNSPACED}]+(?:(?:{_JOINER})[\w--{UNSPACED}]+)*")
_QUOTE = regex.compile(r"\p{Quotation_Mark}")
_MAX_LENGTHS = 9  # different numbers of words tried for one element
_LOST_SPAN_PENALTY = 10  # more than all the measures together: a protected span stays inside its element


class Match(NamedTuple):
    run: range  # of the translation's words
    score: float
    similarity: float  # of its spelling alone, from 0 to 1


class _Words:
    def __init__(self, marked: Marked, grams: "_Grams") -> None:
        self.ranges = [word.span() for word in WORD.finditer(marked.text)]
        self.texts = [marked.text[start:end] for start, end in self.ranges]
        self.grams = [
            grams.bit((marked.written[start],)) if text[0] in SPANS else grams.of(text)
            for text, (start, _) in zip(self.texts, self.ranges, strict=True)
        ]
        edges = [0, *(edge for both in self.ranges for edge in both), len(marked.text)]
        unmarked = str.maketrans("", "", MARKS)
        # Before each word, and after the last.
        self.gaps = [marked.text[a:b].translate(unmarked) for a, b in zip(edges[::2], edges[1::2], strict=True)]

    def punctuation(self, gap: int) -> str:
        """The first mark in a gap other than a quotation mark, or | at either end of the sentence."""
        return "|" if gap in (0, len(self.ranges)) else _QUOTE.sub("", self.gaps[gap]).strip()[:1]


class _Grams(dict[object, int]):
    """Sets of character trigrams, as bits. A protected span is a single one, however long it is written."""

    def bit(self, gram: object) -> int:
        return 1 << self.setdefault(gram, len(self))

    def of(self, word: str) -> int:
        padded = f" {word.casefold()} "
        return _union(self.bit(padded[start : start + 3]) for start in range(len(padded) - 2))


class Aligner:
    def __init__(self, source: Marked, target: Marked) -> None:
        self._grams = _Grams()
        self.source, self.target = _Words(source, self._grams), _Words(target, self._grams)
        self._growth = len(target.text) / len(source.text)

    def ranked(self, own: range, phrase: str | None, free: range, least: int, most: int) -> list[Match]:
        """At most `most` runs of `least` or more of the `free` words for the source's words `own`, the best first.

        `phrase` is the element's text, translated alone.
        """
        return sorted(self._matches(own, phrase, free, least, most), key=lambda match: -match.score)

    def _matches(self, own: range, phrase: str | None, free: range, least: int, most: int) -> Iterator[Match]:
        source, target = self.source, self.target
        texts = source.texts[own.start : own.stop]
        grams = _union(source.grams[own.start : own.stop])
        spans = _union(source.grams[at] for at in own if source.texts[at][0] in SPANS)
        words = WORD.findall(phrase or "")
        translated = _union(map(self._grams.of, words)) | spans if words else grams
        either = grams | translated
        size = (_size(words or texts) + _size(texts) * self._growth) / 2  # the expected number of characters
        centre = (own.start + own.stop) / 2 / len(source.texts)
        before, after = source.punctuation(own.start), source.punctuation(own.stop)
        usual = min(max(len(words or texts), least), len(free))
        for first, end in _runs(free, usual, least, centre * len(target.texts), most):
            found = _union(target.grams[first:end])
            characters = target.ranges[end - 1][1] - target.ranges[first][0]
            like_source, like_phrase = _dice(found, grams), _dice(found, translated)
            score = (
                like_source
                + like_phrase
                + (_share(target.grams[first], either) + _share(target.grams[end - 1], either)) / 2
                + ((target.punctuation(first) == before) + (target.punctuation(end) == after)) / 2
                + (_ratio(characters, size) + _ratio(end - first, len(own))) / 2
                - abs((first + end) / 2 / len(target.texts) - centre)
                - _LOST_SPAN_PENALTY * (spans & ~found).bit_count()
            )
            yield Match(range(first, end), score, max(like_source, like_phrase))


def _runs(free: range, usual: int, least: int, centre: float, most: int) -> Iterator[tuple[int, int]]:
    """About `most` runs among the `free` words, of about `usual` words each, the nearest to `centre` first."""
    shortest = max(least, usual - _MAX_LENGTHS // 2)
    lengths = {*range(shortest, min(usual + _MAX_LENGTHS // 2, len(free)) + 1)}
    if shortest > least:  # a long element may be the whole sentence
        lengths.add(len(free))
    starts = sorted(free, key=lambda at: abs(at + usual / 2 - centre))
    for first in [at for at in starts if at + shortest <= free.stop][: max(1, most // _MAX_LENGTHS)]:
        for end in sorted({min(first + length, free.stop) for length in lengths}):
            yield first, end


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _dice(one: int, other: int) -> float:
    return 2 * (one & other).bit_count() / (one.bit_count() + other.bit_count() or 1)


def _share(part: int, whole: int) -> float:
    return (part & whole).bit_count() / (part.bit_count() or 1)


def _size(words: Sequence[str]) -> int:
    return len(" ".join(words))


def _ratio(one: float, other: float) -> float:
    return min(one, other) / max(one, other)
