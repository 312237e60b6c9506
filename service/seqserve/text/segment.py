"""One segment's translation.

It first asks for the whole sentence, with placeholder tokens for protected spans. If the model loses one, it tries
another style of token, and then the words around the spans. The result is checked and repaired.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import regex

from seqserve.text import reranking, steps
from seqserve.text.checking.checks import Checker
from seqserve.text.checking.faults import Fault
from seqserve.text.checking.repairs import Repair
from seqserve.text.marked import (
    ACCELERATOR,
    CLOSE,
    LINE_BREAKS,
    MARKS,
    MESSAGE,
    OPEN,
    SPAN,
    SPANS,
    UNKNOWN,
    Marked,
    single_spaced,
)
from seqserve.text.splitting import normalize, placeholders, placement, sentences
from seqserve.text.splitting.spans import Protector
from seqserve.text.steps import Candidates, Steps
from seqserve.text.units import Syntax

_PROSE = regex.compile(r"\p{L}\P{L}*+\p{L}|\p{Lo}")
_HAS_WORDS = regex.compile(rf"[{UNKNOWN}{MESSAGE}]|{_PROSE.pattern}")
_SPAN = re.compile(f"[{SPANS}]+")
_TAG = re.compile(f"[{OPEN}{CLOSE}]+")
NOT_READ = str.maketrans(SPANS, " " * len(SPANS), MARKS + ACCELERATOR)
_WRAP = regex.compile(rf"(?<!\s)[^\S{LINE_BREAKS}]*+[{LINE_BREAKS}]\s*+")
_TRIMMED = regex.compile(r"(?s)[^\s,;:.](?:.*\S)?")
_FRAGMENT = regex.compile(r"(?s)[¿¡]?\w(?:.*[\w.!?])?")
_MAX_REVIEWED_CHARS = 5000  # comparing numbers takes quadratic time


class Fragment(Marked):
    """Part of a longer sentence. The full stop that a model adds to its translation is removed."""


@dataclass(slots=True)
class Style:
    """The settings that all segments of a unit share."""

    protector: Protector
    syntax: Syntax
    unwraps: bool  # a line break inside a sentence is a space
    placeholders: Sequence[str]
    checker: Checker
    split_message: Callable[[Marked, "Style"], Iterable[str | Marked]]

    def without_repairs(self) -> "Style":
        return replace(self, checker=replace(self.checker, mode="warn")) if self.checker.mode == "repair" else self


def parts(marked: Marked, start: int, end: int, kind: type[Marked] = Marked) -> list[str | Marked]:
    """Split into a prefix to keep, marked[start:end] to translate, and a suffix to keep. Without words, all is kept."""
    if not _HAS_WORDS.search(marked.text, start, end):
        return [str(marked)]
    if isinstance(marked.written, str) and end - start == len(marked.text):
        return [kind(marked.text, marked.written)]
    inner = marked[start:end]
    written = inner.text if str(inner) == inner.text else inner.written  # a string is the fast path
    return [str(marked[:start]), kind(inner.text, written), str(marked[end:])]


def cut(sentence: Marked, ranges: Iterable[tuple[int, int]]) -> Iterator[str | Marked]:
    """The parts of a sentence that is translated in pieces."""
    for start, end in ranges:
        piece = sentence[start:end]
        yield from parts(piece, *sentences.trim(piece), Fragment if end < len(sentence.text) else type(sentence))


def translate(source: Marked, style: Style) -> Steps:
    """Translate one segment. If the model copies the words, the result is the source exactly as it was written."""
    faults: set[Fault] = set()
    if MESSAGE in source.text:
        source = yield from _with_messages(source, style, faults)
    if UNKNOWN in source.text and style.checker.mode != "off":
        faults.add(Fault.UNKNOWN_WORD)
    if not _PROSE.search(source.text):
        return Candidates([str(source)], frozenset(faults))
    if fault := style.checker.misplaced(source.text):
        faults.add(fault)
        if fault is Fault.ALREADY:
            return Candidates([str(source)], frozenset(faults - {Fault.UNKNOWN_WORD}))
        style = style.without_repairs()  # no repair helps a sentence in the wrong language
    result = yield from _translate(source, style)
    return result._replace(faults=result.faults | faults) if faults else result


def review(source: Marked, translation: str, style: Style) -> Candidates:
    """The faults of a translation that was made elsewhere."""
    checker = style.checker
    if max(len(source.text), len(translation)) > _MAX_REVIEWED_CHARS:
        return Candidates([translation])
    text, output = (
        single_spaced(style.protector.without_spans(each.text)) for each in (source, Marked.of(translation))
    )
    terms = checker.terms.find(text) if checker.terms else []
    return Candidates([translation], frozenset(checker.review(text, output, terms).faults if text else ()))


def _translate(given: Marked, style: Style) -> Steps:
    original, checker = str(given), style.checker
    source, put_accelerator = normalize.take_accelerator(style.syntax.prepare(given))
    if style.unwraps:
        source = Marked.join(_unwrapped(source))
    has_marks = placement.has_marks(source)
    elements = source.elements().items() if has_marks else ()
    inner = {start: style.protector.readable(source.text[start:end].translate(NOT_READ)) for start, end in elements}
    phrases = {start: text for start, text in inner.items() if _PROSE.search(text)}
    asked = [checker.lexicon.without_capitals(text) for text in phrases.values()]

    def write(text: str) -> Sequence[str]:
        return style.syntax.write(text, source)

    def similarities(masked: placeholders.Masked, candidate: str) -> list[float]:
        target = masked.restore(candidate, write, style.protector.unknown)
        return placement.similarities(source, target, phrases) if target else []

    for masked in _attempts(source, style):
        readable = style.protector.readable(masked.text)
        text = checker.lexicon.without_capitals(readable)
        output, *translated = yield [text, *asked]
        if asked:
            texts = (phrase.texts[0].replace(UNKNOWN, "") for phrase in translated)
            phrases, asked = dict(zip(phrases, texts, strict=True)), []
        output = Candidates(list(map(single_spaced, output.texts)), output.faults)
        if masked.is_carried(output.texts[0]):
            output = yield from Repair(text, masked, checker).run(output)
        if not any(map(str.isalnum, output.texts[0].replace(UNKNOWN, "x" * (UNKNOWN in text)))):
            return Candidates([original], output.faults & {Fault.CUT} | {Fault.EMPTY})
        if Fault.ORDER in output.faults and checker.mode == "repair":
            break
        if phrases and checker.mode == "repair" and len(output.texts) == 1 and not checker.is_length_set:
            output = yield from reranking.choose(
                text, output, partial(similarities, masked), Repair(text, masked, checker)
            )
        results: list[str] = []
        faults = output.faults
        for candidate in output.texts:
            candidate = sentences.as_piece(single_spaced(candidate), text, goes_on=isinstance(given, Fragment))
            if candidate == text:
                results.append(original)
                continue
            if text != readable and readable.isupper():
                candidate = checker.target.upper(candidate)
            if candidate and (target := masked.restore(candidate, write, style.protector.unknown)):
                target = put_accelerator(target)
                placed = placement.place(source, target, phrases) if has_marks else placement.Placed(str(target))
                if placed is None and not results:
                    return (yield from _around(style.syntax.prepare(given), style, _TAG))
                if placed and placed.is_doubtful and not results and checker.mode != "off":
                    faults |= {Fault.PLACEMENT}
                results.append(placed.text if placed else results[0])
            elif results:
                results.append(results[0])
            else:
                break
        if results:
            return Candidates(results, faults)
    source = style.syntax.prepare(given)
    return (
        yield from _around(
            placeholders.without_symbols(Marked.join(_unwrapped(source)) if style.unwraps else source), style
        )
    )


def _attempts(source: Marked, style: Style) -> Iterator[placeholders.Masked]:
    if not _SPAN.search(source.text):
        yield placeholders.Masked(source)
    elif style.placeholders and placeholders.symbols(source):
        yield placeholders.Masked(source, style.placeholders[0])
    if _SPAN.search((source := placeholders.without_symbols(source)).text):
        yield from (placeholders.Masked(source, placeholder) for placeholder in style.placeholders)


def _unwrapped(source: Marked) -> Iterator[Marked]:
    done = 0
    for wrap in _WRAP.finditer(source.text):
        yield source[done : wrap.start()]
        yield Marked.of(" ")
        done = wrap.end()
    yield source[done:]


def _with_messages(source: Marked, style: Style, faults: set[Fault]) -> Generator[list[str], list[Candidates], Marked]:
    """Translate each message with branches, and turn it into an ordinary protected span."""
    places = [at for at, character in enumerate(source.text) if character == MESSAGE]
    messages = [_together(style.split_message(Marked.of(source.written[at]), style), style) for at in places]
    written = list(source.written)
    for at, result in zip(places, (yield from steps.side_by_side(messages)), strict=True):
        written[at] = result.texts[0]
        faults |= result.faults
    return type(source)(source.text.replace(MESSAGE, SPAN), written)


def _around(source: Marked, style: Style, kept: re.Pattern[str] = _SPAN) -> Steps:
    if not kept.search(source.text):  # nothing is left of what the model wrote
        return Candidates([str(source)], frozenset([Fault.EMPTY]))
    pieces: list[str | Marked] = []
    done = 0
    for start, end in [*(span.span() for span in kept.finditer(source.text)), (len(source.text),) * 2]:
        fragment = source[done:start]
        words = (_FRAGMENT if kept is _SPAN else _TRIMMED).search(fragment.text)
        pieces += [*parts(fragment, *(words.span() if words else (0, 0)), Fragment), str(source[start:end])]
        done = end
    return (yield from _together(pieces, style))


def _together(pieces: Iterable[str | Marked], style: Style) -> Steps:
    listed = list(pieces)
    results = iter(
        (yield from steps.side_by_side([translate(each, style) for each in listed if isinstance(each, Marked)]))
    )
    return steps.join([next(results) if isinstance(piece, Marked) else Candidates([piece]) for piece in listed])
