"""How well each run of a translation's words fits one of the source's elements."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from math import log
from operator import mul, or_
from typing import NamedTuple

import regex

from seqserve.text.marked import MARKS, SPANS, UNSPACED, Marked

_JOINER = r"['’]|(?<=\d)(?:[.,:](?=\d)|[ \xa0\u202f\u2009](?=\d{3}(?!\d)))"  # a number is one word
WORD = regex.compile(rf"(?V1)[{UNSPACED}{SPANS}]\p{{M}}*|[\w--{UNSPACED}]+(?:(?:{_JOINER})[\w--{UNSPACED}]+)*")
_QUOTE = regex.compile(r"\p{Quotation_Mark}")
_PAUSE = regex.compile(r"[,;:()\[\]]|[.!?] ")
_MAX_LENGTHS = 9


class Signs(NamedTuple):
    """What speaks for or against a run of words."""

    like_source: float
    like_phrase: float  # the element's text, translated alone
    like_either: float
    covered: float  # the share of the phrase that it has
    first_fits: float
    last_fits: float
    next_fit: float  # the words beside it, which it would leave out
    foreign: float  # it has what the source has outside the element
    neighbours: float  # the words beside it are like the element's
    distance: float
    too_long: float
    too_short: float
    word_count: float
    same_start: float  # the same punctuation, or none, stands before both
    same_end: float
    quoted: float
    half_quoted: float
    pauses: float
    same_case: float
    short_first: float  # such as an article
    short_last: float
    hyphens: float  # it cuts a compound
    lost_spans: float


# Fitted to English and German; docs/translate-text.md has the method.
_WEIGHTS = Signs(
    like_source=0.3,
    like_phrase=3.3,
    like_either=2.8,
    covered=3.2,
    first_fits=2.3,
    last_fits=1.6,
    next_fit=-2.4,
    foreign=-1.5,
    neighbours=0.1,
    distance=-2.5,
    too_long=-0.6,
    too_short=-3.3,
    word_count=-2.9,
    same_start=2.1,
    same_end=0.3,
    quoted=0.3,
    half_quoted=0.0,
    pauses=-1.9,
    same_case=0.3,
    short_first=-1.3,
    short_last=-1.4,
    hyphens=-0.3,
    lost_spans=-8.0,
)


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
        self.pauses = [bool(_PAUSE.search(gap)) for gap in self.gaps]

    def kind(self, gap: int) -> str:
        return "|" if gap in (0, len(self.ranges)) else _QUOTE.sub("", self.gaps[gap]).strip()[:1]

    def at(self, index: int) -> int:
        return self.grams[index] if 0 <= index < len(self.grams) else 0


class _Grams(dict[object, int]):
    """Sets of three letters, as bits. A protected span is a single one, however long it is written."""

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

    def ranked(self, own: range, phrase: str | None, free: range, least: int, most: int) -> list[tuple[float, range]]:
        """At most `most` runs of `least` or more of the `free` words for the source's words `own`, the best first."""
        runs = self.runs(own, phrase, free, least, most)
        return sorted(((sum(map(mul, signs, _WEIGHTS)), run) for run, signs in runs), key=lambda each: -each[0])

    def runs(self, own: range, phrase: str | None, free: range, least: int, most: int) -> Iterator[tuple[range, Signs]]:
        source, target = self.source, self.target
        texts = source.texts[own.start : own.stop]
        grams = _union(source.grams[own.start : own.stop])
        spans = _union(source.grams[at] for at in own if source.texts[at][0] in SPANS)
        words = WORD.findall(phrase or "")
        translated = _union(map(self._grams.of, words)) | spans if words else grams
        either = grams | translated
        outside = _union(source.grams[: own.start] + source.grams[own.stop :]) & ~either
        size = (_size(words or texts) + _size(texts) * self._growth) / 2
        centre = (own.start + own.stop) / 2 / len(source.texts)
        pauses = sum(source.pauses[own.start + 1 : own.stop])
        start_kind, end_kind = source.kind(own.start), source.kind(own.stop)
        usual = min(max(len(words or texts), least), len(free))
        shortest = max(least, usual - _MAX_LENGTHS // 2)
        lengths = {*range(shortest, min(usual + _MAX_LENGTHS // 2, len(free)) + 1)}
        if shortest > least:  # a long element may be all that there is
            lengths.add(len(free))
        starts = sorted(free, key=lambda at: abs(at + usual / 2 - centre * len(target.texts)))
        for first in [at for at in starts if at + shortest <= free.stop][: max(1, most // _MAX_LENGTHS)]:
            found, stop = 0, first
            for end in sorted({min(first + length, free.stop) for length in lengths}):
                found, stop = found | _union(target.grams[stop:end]), end
                ratio = log((target.ranges[end - 1][1] - target.ranges[first][0] + 3) / (size + 3))
                quotes = bool(_QUOTE.search(target.gaps[first])) + bool(_QUOTE.search(target.gaps[end]))
                head, tail = target.texts[first], target.texts[end - 1]
                signs = Signs(
                    like_source=_dice(found, grams),
                    like_phrase=_dice(found, translated),
                    like_either=max(_dice(found, grams), _dice(found, translated)),
                    covered=_share(translated, found),
                    first_fits=_share(target.grams[first], either),
                    last_fits=_share(target.grams[end - 1], either),
                    next_fit=sum(_share(target.at(at), either & ~found) for at in (first - 1, end)),
                    foreign=_share(found, outside),
                    neighbours=_dice(target.at(first - 1), source.at(own.start - 1))
                    + _dice(target.at(end), source.at(own.stop)),
                    distance=abs((first + end) / 2 / len(target.texts) - centre),
                    too_long=max(ratio, 0),
                    too_short=max(-ratio, 0),
                    word_count=abs(log((end - first) / len(own))),
                    same_start=target.kind(first) == start_kind,
                    same_end=target.kind(end) == end_kind,
                    quoted=quotes == 2,
                    half_quoted=quotes == 1,
                    pauses=abs(sum(target.pauses[first + 1 : end]) - pauses),
                    same_case=head[0].isupper() or not texts[0][0].isupper(),
                    short_first=_is_short(head) and not _is_short(texts[0]),
                    short_last=_is_short(tail) and not _is_short(texts[-1]),
                    hyphens=(target.gaps[first] == "-") + (target.gaps[end] == "-"),
                    lost_spans=(spans & ~found).bit_count(),
                )
                yield range(first, end), signs


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _dice(one: int, other: int) -> float:
    return 2 * (one & other).bit_count() / (one.bit_count() + other.bit_count() or 1)


def _share(part: int, whole: int) -> float:
    return (part & whole).bit_count() / (part.bit_count() or 1)


def _size(words: Sequence[str]) -> int:
    return len(" ".join(words))


def _is_short(word: str) -> bool:
    return len(word) < 4 and word.isalpha()
