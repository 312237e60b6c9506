"""Putting a sentence's tags and white space into its translation, which the model made without seeing them.

An element goes around the words that look most like its own text translated alone. Anything else goes between the
words that look most like its old neighbours. A poor guess misplaces a tag, but never loses one or breaks the nesting.
"""

from collections import defaultdict
from collections.abc import Mapping

import regex

from seqserve.text.marked import CLOSE, MARKS, OPEN, POINT, SPANS, UNSPACED, Marked

_WORD = regex.compile(rf"(?V1)[{UNSPACED}{SPANS}]|[\w--{UNSPACED}]+(?:(?:['’]|(?<=\d)[.,:](?=\d))[\w--{UNSPACED}]+)*")
_LOOSE = regex.compile(rf"(?<= ){POINT}+ (?!\s)|[{MARKS}]|\s+")
_PUNCTUATION_AT_END = regex.compile(rf"(?r)[^\w\s{SPANS}{MARKS}]*")
_PUNCTUATION_AT_START = regex.compile(rf"[^\w\s{SPANS}{MARKS}]*")


def has_marks(source: Marked) -> bool:
    if isinstance(source.written, str):
        return " ".join(source.text.split()) != source.text
    return any(str(source[found.start() : found.end()]) != " " for found in _LOOSE.finditer(source.text))


def place(source: Marked, target: Marked, phrases: Mapping[int, str]) -> str:
    """`target` with the marks of `source`. `phrases` are elements' texts translated, by their start tags' positions."""
    return _Placement(source, target, phrases).text()


class _Placement:
    def __init__(self, source: Marked, target: Marked, phrases: Mapping[int, str]) -> None:
        self._source, self._target, self._phrases = source, target, phrases
        self._elements = source.elements()
        self._words = [word.span() for word in _WORD.finditer(target.text)] or [(0, len(target.text))]
        self._grams = [_grams(str(target[start:end])) for start, end in self._words]
        self._written = list(target.written)
        self._inserted: defaultdict[int, list[str]] = defaultdict(list)  # before each position of the target

    def text(self) -> str:
        self._place(0, len(self._source.text), 0, len(self._target.text))
        written = enumerate([*self._written, ""])
        return "".join("".join(self._inserted.get(at, ())) + character for at, character in written)

    def _place(self, start: int, end: int, low: int, high: int) -> None:
        """Put the marks of source[start:end] into target[low:high], in the order that they will be written."""
        elements, loose, done = [], [], start
        for mark in _LOOSE.finditer(self._source.text, start, end):
            if mark.start() < done:
                continue
            if mark.start() in self._elements:
                elements.append(mark.start())
                done = self._elements[mark.start()] + 1
            elif str(self._source[mark.start() : mark.end()]) != " ":
                loose.append(mark.span())

        def expected(position: float) -> float:
            return low + (high - low) * (position - start) / max(end - start, 1)

        spots: list[tuple[int, int, int, int]] = []  # in the target, and in the source
        for opening in sorted(elements, key=lambda opening: self._elements[opening] - opening):
            closing = self._elements[opening]
            spots.append(
                (*self._window(opening, expected((opening + closing) / 2), low, high, spots), opening, closing)
            )
        earliest = low
        for first, last in loose:
            earliest = self._gap(first, last, expected(first), earliest, high, spots)
            spots.append((earliest, earliest, first, last))

        for left, right, first, last in sorted(spots):
            if first in self._elements:
                self._inserted[left].append(self._source.written[first])
                self._place(first + 1, last, left, right)
                self._inserted[right].append(self._source.written[last])
            else:
                self._inserted[left].append(str(self._source[first:last]))
                if self._source.text[first].isspace() and self._target.text[left : left + 1] == " ":
                    self._written[left] = ""

    def _window(
        self, opening: int, centre: float, low: int, high: int, taken: list[tuple[int, int, int, int]]
    ) -> tuple[int, int]:
        inner = self._source[opening + 1 : self._elements[opening]]
        own = [str(inner[word.start() : word.end()]) for word in _WORD.finditer(inner.text)]
        spans = [written for character, written in zip(inner.text, inner.written, strict=True) if character in SPANS]
        translated = [*_WORD.findall(self._phrases[opening]), *spans] if opening in self._phrases else own
        wanted = [set[str]().union(*map(_grams, words)) for words in (own, translated)]
        free = {
            index
            for index, (left, right) in enumerate(self._words)
            if low <= left and right <= high and not any(left < spot[1] and spot[0] < right for spot in taken)
        }
        best: tuple[float, int, int] | None = None
        for first in sorted(free) if own else ():
            grams: set[str] = set()
            for last in range(first, first + max(len(own), len(translated)) + 2):
                left = self._words[first][0]
                if last not in free or any(left < spot[0] < self._words[last][1] for spot in taken):
                    break
                right = self._words[last][1]
                grams |= self._grams[last]
                score = max(2 * len(grams & other) / (len(grams) + len(other)) for other in wanted)
                score -= 0.4 * abs((left + right) / 2 - centre) / len(self._target.text)
                score -= 0.1 * abs(last + 1 - first - len(own)) / len(own)
                best = max(best, (score, left, right)) if best else (score, left, right)
        if best is None:
            at = self._gap(opening, self._elements[opening] + 1, centre, low, high, taken)
            return at, at
        _, left, right = best
        # Punctuation is inside the element if it was in the source.
        bare = inner.text.strip(MARKS + " ")
        floor = max([low, left - _length(_PUNCTUATION_AT_START, bare), *(spot[1] for spot in taken if spot[1] <= left)])
        ceiling = min(
            [high, right + _length(_PUNCTUATION_AT_END, bare), *(spot[0] for spot in taken if spot[0] >= right)]
        )
        text = self._target.text
        return left - _length(_PUNCTUATION_AT_END, text[floor:left]), right + _length(
            _PUNCTUATION_AT_START, text[right:ceiling]
        )

    def _gap(
        self, first: int, last: int, expected: float, low: int, high: int, taken: list[tuple[int, int, int, int]]
    ) -> int:
        """The best position from `low` to `high`, outside other elements, for source[first:last]."""
        source, target = self._source, self._target
        if source.text[first].isspace():
            positions = [at for at in range(low, high) if target.text[at] == " "]
            positions = [at for at in positions if self._written[at]] or positions
        else:
            leads = source.text[first] == OPEN or (source.text[first] != CLOSE and source.text[:first][-1:].isspace())
            ends = (word[0 if leads else 1] for word in self._words)
            positions = [at for at in (*ends, len(target.text)) if low <= at <= high]
            positions += [at for at in range(low + 1, high) if not leads and target.text[at] == " "]
        before, after = _neighbours(source, first, last)

        def score(at: int) -> float:
            left, right = _neighbours(target, at, at)
            likeness = (left == before) + (right == after) + (left[-1:] == before[-1:] and not left[-1:].isalnum())
            return 0.3 * likeness - abs(at - expected) / len(target.text)

        outside = (at for at in positions if not any(spot[0] < at < spot[1] for spot in taken))
        return max(outside, key=score, default=high)


def _neighbours(marked: Marked, first: int, last: int) -> tuple[str, str]:
    before, after = marked.text[max(0, first - 30) : first].split(), marked.text[last : last + 30].split()
    return before[-1].strip(MARKS) if before else "", after[0].strip(MARKS) if after else ""


def _grams(word: str) -> set[str]:
    padded = f" {word.casefold()} "
    return {padded[start : start + 3] for start in range(len(padded) - 1)}


def _length(pattern: "regex.Pattern[str]", text: str) -> int:
    match = pattern.match(text)
    return len(match[0]) if match else 0
