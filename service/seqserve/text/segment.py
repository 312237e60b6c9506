"""One segment's translation, as a generator that yields texts for the model and is sent the model's outputs.

It first asks for the whole sentence, with stand-ins for protected spans. If those do not come through, it tries
another style of stand-in, and then the words around the spans. A long sentence that the model loses its way in is
asked for again in halves.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import regex

from seqserve.text import placement, sentences, standins
from seqserve.text.marked import LINE_BREAKS, MARKS, SPANS, Marked
from seqserve.text.spans import Protector
from seqserve.text.units import Syntax

_PROSE = regex.compile(r"\p{L}\P{L}*+\p{L}|\p{Lo}")
_SPAN = regex.compile(f"[{SPANS}]+")
NOT_READ = str.maketrans(SPANS, " " * len(SPANS), MARKS)
_WRAP = regex.compile(rf"(?<!\s)[^\S{LINE_BREAKS}]*+[{LINE_BREAKS}]\s*+")
_WORDS_TO_HALVE = 20
_FRAGMENT = regex.compile(r"(?s)[\w¿¡](?:.*[\w.!?])?")


class Output(NamedTuple):
    texts: list[str]  # best first
    cut: bool = False
    empty: bool = False  # the model wrote nothing, so the source stands in its place
    astray: bool = False  # far too short for its source, or it never ended


class Fragment(Marked):
    """Part of a sentence that goes on. A model ends it like a whole one, and that is undone."""


Steps = Generator[list[str], list[Output], Output]


@dataclass(frozen=True, slots=True)
class Style:
    """What all the segments of a unit have in common."""

    protector: Protector
    syntax: Syntax
    unwraps: bool  # a line break inside a sentence is a space
    stand_ins: Sequence[str]


def parts(marked: Marked, start: int, end: int, kind: type[Marked] = Marked) -> list[str | Marked]:
    """The text as marked[start:end] to translate, if that has words, between strings to keep."""
    if not _PROSE.search(marked.text, start, end):
        return [str(marked)]
    inner = marked[start:end]
    written = inner.text if str(inner) == inner.text else inner.written  # a string is the fast path
    return [str(marked[:start]), kind(inner.text, written), str(marked[end:])]


def cut(sentence: Marked, ranges: Iterable[tuple[int, int]]) -> Iterator[str | Marked]:
    """The parts of a sentence that is translated in pieces."""
    for start, end in ranges:
        piece = sentence[start:end]
        yield from parts(piece, *sentences.trim(piece), Fragment if end < len(sentence.text) else type(sentence))


def translate(source: Marked, style: Style) -> Steps:
    """The result is the source itself wherever the model leaves its words as they are."""
    original, goes_on = str(source), isinstance(source, Fragment) and not source.text.endswith(".")
    source = style.syntax.prepare(source)
    if style.unwraps:
        source = Marked.join(_unwrapped(source))
    has_marks = placement.has_marks(source)
    elements = source.elements().items() if has_marks else ()
    inner = {start: style.protector.readable(source.text[start:end].translate(NOT_READ)) for start, end in elements}
    phrases = {start: text for start, text in inner.items() if _PROSE.search(text)}
    asked = list(phrases.values())

    def write(text: str) -> Sequence[str]:
        return style.syntax.write(text, source)

    for masked in _attempts(source, style):
        text = style.protector.readable(masked.text)
        output, *translated = yield [text, *asked]
        if output.astray and len(source.text.split()) >= _WORDS_TO_HALVE:
            return (yield from _in_halves(source, style))
        if asked:
            phrases, asked = {start: phrase.texts[0] for start, phrase in zip(phrases, translated, strict=True)}, []
        candidates = [" ".join(candidate.split()) for candidate in output.texts]
        if not any(map(str.isalnum, candidates[0])):
            return Output([original], output.cut, empty=True)
        results: list[str] = []
        for candidate in candidates:
            if goes_on and candidate.endswith("."):
                candidate = candidate[:-1] + (text[-1] if text[-1] in ",;:" else "")
            if candidate == text:
                results.append(original)
            elif candidate and (target := masked.restore(candidate, write)):
                results.append(placement.place(source, target, phrases) if has_marks else str(target))
            elif results:
                results.append(results[0])
            else:
                break
        if results:
            return Output(results, output.cut)
    return (yield from _around(standins.without_symbols(source), style))


def _attempts(source: Marked, style: Style) -> Iterator[standins.Masked]:
    if not _SPAN.search(source.text):
        yield standins.Masked(source)
    elif style.stand_ins and standins.symbols(source):
        yield standins.Masked(source, style.stand_ins[0])
    for stand_in in style.stand_ins:
        yield standins.Masked(standins.without_symbols(source), stand_in)


def _unwrapped(source: Marked) -> Iterator[Marked]:
    done = 0
    for wrap in _WRAP.finditer(source.text):
        yield source[done : wrap.start()]
        yield Marked.of(" ")
        done = wrap.end()
    yield source[done:]


def _around(source: Marked, style: Style) -> Steps:
    pieces: list[str | Marked] = []
    done = 0
    for start, end in [*(span.span() for span in _SPAN.finditer(source.text)), (len(source.text),) * 2]:
        fragment = source[done:start]
        words = _FRAGMENT.search(fragment.text)
        pieces += [*parts(fragment, *(words.span() if words else (0, 0)), Fragment), str(source[start:end])]
        done = end
    return (yield from _together(pieces, style))


def _in_halves(source: Marked, style: Style) -> Steps:
    pieces = cut(source, sentences.clauses(source.text, len, len(source.text) * 3 // 4))
    return (yield from _together(list(pieces), style))


def _together(pieces: list[str | Marked], style: Style) -> Steps:
    """Translate the pieces side by side, a step of each at a time."""
    running = {index: translate(piece, style) for index, piece in enumerate(pieces) if isinstance(piece, Marked)}
    states = [next(running[index]) if index in running else Output([str(piece)]) for index, piece in enumerate(pieces)]
    while asking := {index: state for index, state in enumerate(states) if isinstance(state, list)}:
        outputs = iter((yield list(chain(*asking.values()))))
        for index, texts in asking.items():
            states[index] = advance(running[index], list(islice(outputs, len(texts))))
    return join([state for state in states if isinstance(state, Output)])


def advance(steps: Steps, outputs: list[Output]) -> list[str] | Output:
    """The next texts for the model, or the result."""
    try:
        return steps.send(outputs)
    except StopIteration as stop:
        result: Output = stop.value
        return result


def join(results: Sequence[Output]) -> Output:
    """The results end to end; one with fewer alternatives than the others repeats its best."""
    ranks = range(max((len(result.texts) for result in results), default=1))
    return Output(
        ["".join(result.texts[rank if rank < len(result.texts) else 0] for result in results) for rank in ranks],
        any(result.cut for result in results),
        any(result.empty for result in results),
    )
