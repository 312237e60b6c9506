"""Putting a sentence's tags and white space into its translation, which the model made without seeing them.

Elements go around the whole words that fit them best, chosen together. Anything else goes between the words that
look most like its old neighbours. A poor guess misplaces a tag, but never loses one or breaks the nesting.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import regex

from seqserve.text.marked import CLOSE, MARKS, OPEN, POINT, SPANS, Marked, single_spaced
from seqserve.text.splitting.alignment import Aligner

_LOOSE = regex.compile(rf"(?<= ){POINT}+ (?!\s)|[{MARKS}]|\s+")
_PUNCTUATION_AT_END = regex.compile(rf"(?r)[^\w\s{SPANS}{MARKS}]*")
_PUNCTUATION_AT_START = regex.compile(rf"[^\w\s{SPANS}{MARKS}]*")
_UNMARKED = str.maketrans("", "", MARKS)
_MAX_TRIES = 3000  # candidate positions scored for all of a sentence's marks
_MIN_TRIES = 27  # for one mark
_BEAM_WIDTH = 12
_MAX_PARALLEL_WORDS = 10  # longer sentences have as many words as their translations only by chance
_SURE_SIMILARITY = 0.4  # the share of character trigrams that an element's words have in common with its own


class Placed(NamedTuple):
    text: str
    is_doubtful: bool = False  # an element went to words that are like neither its text nor its text's translation


class _NoWordsLeft(Exception):
    pass


def has_marks(source: Marked) -> bool:
    if isinstance(source.written, str):
        return single_spaced(source.text) != source.text
    return any(str(source[found.start() : found.end()]) != " " for found in _LOOSE.finditer(source.text))


def place(source: Marked, target: Marked, phrases: Mapping[int, str]) -> Placed | None:
    """`target` with the marks of `source`, or None if it has no words left for one of the elements.

    `phrases` are elements' texts translated, by their start tags' positions.
    """
    try:
        text = (placement := _Placement(source, target, phrases)).text()
    except _NoWordsLeft:
        return None
    return Placed(text, placement.is_doubtful)


def similarities(source: Marked, target: Marked, phrases: Mapping[int, str]) -> list[float]:
    """How like each element its best words are spelt, from 0 to 1. It is empty where `place` gives None."""
    try:
        (placement := _Placement(source, target, phrases)).text()
    except _NoWordsLeft:
        return []
    return placement.similarities


class _Placement:
    def __init__(self, source: Marked, target: Marked, phrases: Mapping[int, str]) -> None:
        self._source, self._target, self._phrases = source, target, phrases
        self._elements = source.elements()
        self._aligner = Aligner(source, target)
        self._words = self._aligner.target.ranges
        self._inside_words = {at for start, end in self._words for at in range(start + 1, end)}
        self._tries = max(_MIN_TRIES, _MAX_TRIES // max(1, sum(map(source.text.count, OPEN + POINT + "\n"))))
        self.similarities: list[float] = []
        self.is_doubtful = False
        self._written = list(target.written)
        self._inserted: defaultdict[int, list[str]] = defaultdict(list)  # before each position of the target

    def text(self) -> str:
        self._place(0, len(self._source.text), 0, len(self._target.text))
        written = enumerate([*self._written, ""])
        return "".join("".join(self._inserted.get(at, ())) + character for at, character in written)

    def _marks(self, start: int, end: int) -> list[tuple[int, int]]:
        """The outermost marks in source[start:end]: whole elements, other marks and white space."""
        marks = []
        while mark := _LOOSE.search(self._source.text, start, end):
            start = self._elements.get(mark.start(), mark.end() - 1) + 1
            if mark.start() in self._elements or str(self._source[mark.start() : start]) != " ":
                marks.append((mark.start(), start))
        return marks

    def _place(self, start: int, end: int, low: int, high: int) -> None:
        """Put the marks of source[start:end] into target[low:high], in the order that they will be written."""
        marks, text = self._marks(start, end), self._source.text
        runs = self._runs([mark for mark in marks if self._own(*mark)], _within(self._words, low, high))
        spots = {mark: (self._words[run[0]][0], self._words[run[-1]][1]) for mark, run in runs.items()}
        taken = {at for spot in spots.values() for at in range(*spot)}  # characters
        inside = {at for left, right in spots.values() for at in range(left + 1, right)}  # positions
        expected = {mark: low + (high - low) * (mark[0] - start) / (end - start) for mark in marks}
        for mark in sorted(marks, key=runs.__contains__):
            if mark[0] in self._elements and (bare := text[mark[0] : mark[1]].translate(_UNMARKED).strip()):
                left, right = spots[mark] = (
                    self._with_punctuation(bare, *spots[mark], low, high, taken)
                    if mark in runs
                    else self._literal(bare, expected[mark], low, high, taken)
                )
                taken.update(range(left, right))
                inside.update(range(left + 1, right))
        earliest = low
        for mark in marks:
            if mark not in spots:
                earliest = self._gap(*mark, expected[mark], earliest, high, inside)
                spots[mark] = earliest, earliest

        for (left, right), (first, last) in sorted((spot, mark) for mark, spot in spots.items()):
            if left < right:
                self._inserted[left].append(self._source.written[first])
                self._place(first + 1, last - 1, left, right)
                self._inserted[right].append(self._source.written[last - 1])
                continue
            self._inserted[left].append(str(self._source[first:last]))
            if text[first].isspace() and self._target.text[left : left + 1] == " ":
                self._written[left] = ""
            elif text[first] == OPEN and text[first - 1 : first] == text[last : last + 1] == " " and left < high:
                self._inserted[left].append(" ")  # an empty element, such as an icon, stands apart as it did

    def _own(self, first: int, last: int) -> range:
        """The source's words in an element."""
        return _within(self._aligner.source.ranges, first, last)

    def _needs(self, first: int, last: int) -> int:
        """How many words it takes for no element in this one to be empty."""
        count, opening = 0, None
        for at in range(first, last):
            if at in self._elements:
                opening = at
            elif opening is not None and self._elements[opening] == at:
                count, opening = count + bool(self._own(opening, at)), None
        return max(count, 1)

    def _runs(self, elements: list[tuple[int, int]], free: range) -> dict[tuple[int, int], range]:
        """Words for each element, by a beam search for the best sum."""
        beams: list[tuple[float, int, tuple[range, ...]]] = [(0, 0, ())]  # a score, the words taken as bits, the runs
        alike: list[dict[range, float]] = []
        for element in elements:
            phrase, least = self._phrases.get(element[0]), self._needs(*element)
            ranked = self._aligner.ranked(self._own(*element), phrase, free, least, self._tries)
            self.similarities += [match.similarity for match in ranked[:1]]
            alike.append({match.run: match.similarity for match in ranked})
            options = [(score, (1 << run.stop) - (1 << run.start), run) for run, score, _ in ranked]
            longer = [
                (total + score, taken | bits, (*runs, run))
                for total, taken, runs in beams
                for score, bits, run in islice((each for each in options if not each[1] & taken), _BEAM_WIDTH)
            ]
            if not (beams := sorted(longer, key=lambda beam: -beam[0])[:_BEAM_WIDTH]):
                raise _NoWordsLeft
        chosen = beams[0][2]
        # Where the translation has a word for each of the source's, the same places are evidence enough.
        is_parallel = len(self._words) == len(self._aligner.source.ranges) <= _MAX_PARALLEL_WORDS
        self.is_doubtful |= any(
            run != free and own[run] < _SURE_SIMILARITY and not (is_parallel and run == self._own(*element))
            for element, run, own in zip(elements, chosen, alike, strict=True)
        )
        return dict(zip(elements, chosen, strict=True))

    def _with_punctuation(
        self, bare: str, left: int, right: int, low: int, high: int, taken: set[int]
    ) -> tuple[int, int]:
        """Punctuation is inside the element if it was in the source."""
        text = self._target.text
        for _ in range(_length(_PUNCTUATION_AT_START, bare)):
            left -= left > low and left - 1 not in taken and bool(_length(_PUNCTUATION_AT_START, text[left - 1]))
        for _ in range(_length(_PUNCTUATION_AT_END, bare)):
            right += right < high and right not in taken and bool(_length(_PUNCTUATION_AT_START, text[right]))
        return left, right

    def _literal(self, bare: str, expected: float, low: int, high: int, taken: set[int]) -> tuple[int, int]:
        """For an element without words, such as an asterisk."""
        found = (at for at in range(low, high) if self._target.text.startswith(bare, at, high))
        free = [at for at in found if at not in self._inside_words and taken.isdisjoint(range(at, at + len(bare)))]
        if not free:
            raise _NoWordsLeft
        left = min(free, key=lambda at: abs(at - expected))
        return left, left + len(bare)

    def _gap(self, first: int, last: int, expected: float, low: int, high: int, inside: set[int]) -> int:
        """The best position from `low` to `high`, outside other elements, for source[first:last]."""
        source, target = self._source, self._target
        middle, reach = max(low, round(expected)), min(4 * self._tries, 400)
        start, end = max(low, middle - reach), min(high, middle + reach)
        spaces = [at for at in range(start, end) if target.text[at] == " "]
        if source.text[first].isspace():
            positions = [at for at in spaces if self._written[at]] or spaces
        else:
            leads = source.text[first] == OPEN or (
                source.text[first] != CLOSE and source.text[first - 1 : first].isspace()
            )
            ends = [self._words[index][0 if leads else 1] for index in _within(self._words, start - 30, end + 30)]
            positions = [at for at in (*ends, len(target.text)) if low <= at <= high]
            positions += [at for at in spaces if not leads and at > low and at not in self._inside_words]
        before, after = _neighbours(source, first, last)

        def score(at: int) -> float:
            left, right = _neighbours(target, at, at)
            matches = (left == before) + (right == after) + (left[-1:] == before[-1:] and not left[-1:].isalnum())
            return 0.3 * matches - abs(at - expected) / len(target.text)

        return max((at for at in positions if at not in inside), key=score, default=high)


def _within(words: list[tuple[int, int]], start: int, end: int) -> range:
    """The words that begin in a range of characters."""
    return range(bisect_left(words, (start,)), bisect_left(words, (end,)))


def _neighbours(marked: Marked, first: int, last: int) -> tuple[str, str]:
    before, after = marked.text[max(0, first - 30) : first].split(), marked.text[last : last + 30].split()
    return before[-1].strip(MARKS) if before else "", after[0].strip(MARKS) if after else ""


def _length(pattern: "regex.Pattern[str]", text: str) -> int:
    match = pattern.match(text)
    return len(match[0]) if match else 0
