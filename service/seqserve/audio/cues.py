"""Segments as the cues of subtitles: cut at words, into at most two short lines that stay long enough to be read."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from math import inf

import regex

from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.speech import Cue, Segment, Word

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"  # scripts
SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\p{P}*\Z")

_LINE_COLUMNS = 42
_MIN_CUE_S, _MAX_CUE_S, _MAX_PAUSE_S = 1.0, 7.0, 1.0
_BRIEFEST_CUE_S = 0.1  # even where the next one must wait for it
_WORD = regex.compile(
    rf"\s*(?:\p{{Ps}}*{UNSPACED}[\p{{M}}\p{{Pe}}\p{{Po}}ー]*|(?:(?!{UNSPACED})\S){{1,{_LINE_COLUMNS}}})"
)
_CLAUSE_END = regex.compile(r"\p{Terminal_Punctuation}\p{P}*\Z")


def cut(segments: list[Segment], duration: float) -> list[Cue]:
    """Where a segment has no `words`, their times are estimated from their lengths."""
    cues = list[Cue]()
    for segment in segments:
        checkpoint()
        cues += _cues(segment.words or _estimated(segment))
    earliest = 0.0
    for cue, following in zip(cues, [*(each.start for each in cues[1:]), duration], strict=False):
        cue.start = max(cue.start, earliest)
        lingering = min(cue.start + _MIN_CUE_S, following)
        earliest = cue.end = round(max(cue.end, lingering, cue.start + _BRIEFEST_CUE_S), 3)
    return cues


def _estimated(segment: Segment) -> list[Word]:
    texts = _WORD.findall(segment.text)
    ends = list(accumulate(map(len, texts), initial=0))
    times = [round(segment.start + (segment.end - segment.start) * end / max(ends[-1], 1), 3) for end in ends]
    return [
        Word(text=text, start=start, end=end, probability=1)
        for text, (start, end) in zip(texts, pairwise(times), strict=True)
    ]


def _cues(words: list[Word]) -> Iterator[Cue]:
    """The fewest cues, of like lengths, that end at punctuation where they can."""
    words = _compounds(words)
    columns = list(accumulate((_width(word.text) for word in words), initial=0))
    best = [(0.0, 0, 0)]  # for the first so many words: the cost, and where their last cue and its second line begin
    for last in range(1, len(words) + 1):
        options = []
        for first in reversed(range(last)):
            if (middle := _line_break(words, columns, first, last)) is None:
                break
            fullness = (columns[last] - columns[first]) / (2 * _LINE_COLUMNS)
            options.append((best[first][0] + 1 + fullness**2 + _break_cost(words[last - 1]), first, middle))
            if first and (
                words[last - 1].end - words[first - 1].start > _MAX_CUE_S
                or words[first].start - words[first - 1].end > _MAX_PAUSE_S
            ):
                break
        best.append(min(options))
    spans, last = [], len(words)
    while last:
        _, first, middle = best[last]
        spans.append((first, middle, last))
        last = first
    for first, middle, last in reversed(spans):
        lines = (
            " ".join("".join(word.text for word in line).split()) for line in (words[first:middle], words[middle:last])
        )
        start = words[first].start
        yield Cue(start=start, end=min(words[last - 1].end, start + _MAX_CUE_S), text="\n".join(filter(None, lines)))


def _compounds(words: list[Word]) -> list[Word]:
    """The words that show, with the parts of a hyphenated one together."""
    whole = list[Word]()
    for word in words:
        if whole and word.text.startswith("-") and len(text := whole[-1].text + word.text) <= _LINE_COLUMNS:
            whole[-1] = whole[-1].model_copy(update={"text": text, "end": word.end})
        elif word.text.strip():
            whole.append(word)
    return whole


def _line_break(words: list[Word], columns: list[int], first: int, last: int) -> int | None:
    """Where a second line begins: `last` if one is enough, and None if two are not."""

    def width(start: int, end: int) -> int:
        return columns[end] - columns[start] - words[start].text.startswith(" ")

    def cost(middle: int) -> float:
        longer = max(width(first, middle), width(middle, last))
        return inf if longer > _LINE_COLUMNS else longer / _LINE_COLUMNS + _break_cost(words[middle - 1]) / 2

    if width(first, last) <= _LINE_COLUMNS or last - first == 1:
        return last
    middle = min(range(first + 1, last), key=cost)
    return middle if cost(middle) < inf else None


def _break_cost(word: Word) -> float:
    return _cost_after(word.text[-3:])


@lru_cache(1024)
def _cost_after(ending: str) -> float:
    return 0.0 if SENTENCE_END.search(ending) else 0.15 if _CLAUSE_END.search(ending) else 0.5


def _width(text: str) -> int:
    """In columns, of which a Chinese character takes two and an accent none."""
    return sum(
        0 if unicodedata.category(each) == "Mn" else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text
    )
