"""Finding a glossary's terms in a text, at a cost that does not depend on how many there are."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, islice
from typing import NamedTuple

import regex

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.text.marked import MARKS, SPAN, SPANS, UNKNOWN, UNSPACED, Marked

MAX_TERM_CHARS = 1024  # characters
_SHORT_TERM_TOKENS = 48  # words and punctuation marks; a longer term is looked for only where those begin one

_LETTER = rf"[\w--{UNSPACED}]"
_TOKEN = regex.compile(rf"(?V1){_LETTER}+|\S")
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_UNUSABLE = regex.compile(rf"[\x00-\x08\x0a-\x1f\x85\u2028\u2029\p{{Cs}}{SPANS}{MARKS}]")
_INNER_STOP = regex.compile(r"[\p{Sentence_Terminal}…][^\w\n]{0,9}\w")
_LONG_LINE = regex.compile(rf"(?m)^.{{{_SHORT_TERM_TOKENS + 1},}}")
_MARK_RUN = regex.compile(r"\p{M}{32}")  # normalising a long one takes quadratic time


class Term(NamedTuple):
    start: int
    end: int
    translation: str


class Terms:
    """Raises InvalidRequest or TooLarge for an unusable entry.

    A request may bring thousands of entries, so they are checked and folded as one string and not one by one.
    """

    def __init__(self, entries: Mapping[str, str]) -> None:
        for side in (entries.keys(), entries.values()):
            if max(map(len, side), default=0) > MAX_TERM_CHARS:
                raise TooLarge(
                    f"A glossary's term is over {MAX_TERM_CHARS} characters, which is the limit; shorten it."
                )
            joined = " ".join(side)
            if not all(map(str.strip, side)) or (not joined.isprintable() and _UNUSABLE.search(joined)):
                term = next(own for own in entries if not _is_usable(own) or not _is_usable(entries[own]))
                raise InvalidRequest(
                    f"The glossary's entry {quote(term)} has an empty side, a line break or a control character; "
                    "correct or remove it."
                )
        spelt = _plain("\n".join(entries))
        terms, keys = spelt.split("\n"), (folded := spelt.casefold()).split("\n")
        self._translations = dict(zip(terms, entries.values(), strict=False))
        self._spellings = dict(zip(keys, terms, strict=True))
        self._longest = max(map(len, keys))
        self._long: dict[str, list[tuple[str, int]]] = {}  # by their first tokens; with their counts, the longest first
        for key in sorted(_LONG_LINE.findall(folded), key=len, reverse=True):
            if len(ends := [token.end() for token in _TOKEN.finditer(key)]) > _SHORT_TERM_TOKENS:
                self._long.setdefault(key[: ends[_SHORT_TERM_TOKENS - 1]], []).append((key, len(ends)))
        self._may_be_cut = bool(self._long or _INNER_STOP.search(spelt))

    def __len__(self) -> int:
        return len(self._translations)

    def find(self, text: str) -> list[Term]:
        """The terms among whole words, in order. Of two that overlap, the longer is taken."""
        tokens = [token.span() for token in _TOKEN.finditer(text)]
        # Most texts keep their positions when they are folded.
        folded = text.casefold().replace("’", "'")
        is_aligned = len(folded) == len(text) and text.isprintable() and "  " not in text
        found = []
        for index, (start, _) in enumerate(tokens):
            for _, end in tokens[index : index + _SHORT_TERM_TOKENS]:
                key = folded[start:end] if is_aligned else _plain(text[start:end]).casefold()
                if len(key) > self._longest:
                    break
                if key in self._spellings and (translation := self._translation(_plain(text[start:end]), key)):
                    found.append(Term(start, end, translation))
            if key in self._long:
                found += islice(self._find_long(text, tokens, index, key), 1)
        taken: set[int] = set()
        kept = []
        for term in sorted(found, key=lambda term: term.start - term.end):
            if taken.isdisjoint(range(term.start, term.end)):
                taken.update(range(term.start, term.end))
                kept.append(term)
        return sorted(kept)

    def replace_protected(self, marked: Marked, write: Callable[[str], str], is_cut: Callable[[str], bool]) -> Marked:
        """Translate the terms that a model would never see whole: with a protected span, long, or cut as sentences."""
        if not self._may_be_cut and SPAN not in marked.text and UNKNOWN not in marked.text:
            return marked
        shown = [
            own if character in SPAN + UNKNOWN else character
            for character, own in zip(marked.text, marked.written, strict=True)
        ]
        places = {offset: at for at, offset in enumerate(accumulate(map(len, shown), initial=0))}
        parts, done = [], 0
        for term in self.find("".join(shown)):
            start, end = places.get(term.start), places.get(term.end)
            if start is None or end is None:
                continue
            if {SPAN, UNKNOWN} & set(text := marked.text[start:end]) or _is_long(text) or is_cut(text):
                parts += [marked[done:start], Marked(SPAN, [write(term.translation)])]
                done = end
        return Marked.join([*parts, marked[done:]]) if parts else marked

    def _find_long(self, text: str, tokens: list[tuple[int, int]], index: int, beginning: str) -> Iterator[Term]:
        start = tokens[index][0]
        rest = _plain(text[start : start + 2 * self._longest]).casefold()
        for key, count in self._long[beginning]:
            if rest.startswith(key) and index + count <= len(tokens):
                written = _plain(text[start : (end := tokens[index + count - 1][1])])
                if written.casefold() == key and (translation := self._translation(written, key)):
                    yield Term(start, end, translation)

    def _translation(self, written: str, key: str) -> str | None:
        spellings = (written, written[0].lower() + written[1:], written.lower(), self._spellings[key])
        term = next(spelling for spelling in spellings if spelling in self._translations)
        translation = " ".join(self._translations[term].split())
        is_kept = _plain(translation) == term
        # "US" is not "us", and the name "Apple" is not "apple".
        if (term.isupper() and not written.isupper()) or (is_kept and term.istitle() and written.islower()):
            return None
        return written if is_kept else translation


def is_used(translation: str, text: str, times: int = 1) -> bool:
    """Whether `text` has a term's translation as whole words, so many times. It may begin a sentence."""
    text, translation = text.replace("’", "'"), translation.replace("’", "'")
    found = 0
    for spelling in {translation, translation[0].upper() + translation[1:]}:
        start = -1
        while (start := text.find(spelling, start + 1)) >= 0:
            end = start + len(spelling)
            found += not any(edge and _INSIDE_WORD.match(text, edge) for edge in (start, end))
    return found >= times


def _plain(text: str) -> str:
    """Normalise each line's white space, apostrophes and accents."""
    spaced = text.replace("\n", " ")
    if not spaced.isprintable() or "  " in f" {spaced} ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    if text.isascii() or _MARK_RUN.search(text):
        return text
    return unicodedata.normalize("NFC", text).replace("’", "'")


def _is_long(text: str) -> bool:
    return len(_TOKEN.findall(text)) > _SHORT_TERM_TOKENS


def _is_usable(term: str) -> bool:
    return bool(term.strip()) and not _UNUSABLE.search(term)
