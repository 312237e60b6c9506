"""One text on its way through a model: its segments, what each asks for next, and the translation so far."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from seqserve.text import segment, steps
from seqserve.text.assembler import Assembler, Pending
from seqserve.text.checking.checks import Checker
from seqserve.text.checking.faults import Fault
from seqserve.text.languages import Pair
from seqserve.text.marked import Marked
from seqserve.text.segment import Style
from seqserve.text.splitting.splitter import Splitter
from seqserve.text.steps import Candidates, Steps
from seqserve.text.units import Translated, Unit


@dataclass(slots=True)
class SegmentTranslation:
    assembler: Assembler
    place: Pending
    steps: Steps
    is_first: bool
    asks: list[str] = field(default_factory=list)  # the texts for the model; none once the assembler has its result

    def answer(self, outputs: list[Candidates] | None) -> None:
        step = steps.advance(self.steps, outputs)
        if isinstance(step, Candidates):
            self.assembler.fill(self.place, step)
        self.asks = [] if isinstance(step, Candidates) else step


@dataclass(slots=True)
class Draft:
    splitter: Splitter
    pair: Pair
    checker: Checker
    assembler: Assembler
    split: str = "sentences"
    has_prefix: bool = False  # `target_prefix` is set, so the first segment cannot be repaired
    is_unreadable: bool = False  # its first prose is in a script that the model does not know

    def segments(self, parts: Iterable[str | Unit]) -> Iterator[SegmentTranslation | None]:
        """Yield each segment that needs the model, and None after other work, so that the caller can pause."""
        is_first = is_unread = True
        for unit in parts:
            if isinstance(unit, str):
                self.assembler.keep(unit)
                yield None
                continue
            if isinstance(unit, Translated):
                style = self.splitter.style(unit.syntax, self.pair, self.split, self.checker)
                self.assembler.fill(self.assembler.reserve(""), segment.review(unit.marked, unit.translation, style))
                yield None
                continue
            if is_unread and unit.marked.text.strip():
                self.is_unreadable, is_unread = self.splitter.is_foreign(unit.marked.text, self.pair), False
            for part, style in self._split(unit):
                if isinstance(part, str):
                    self.assembler.keep(part)
                    yield None
                    continue
                running = self._translate(part, style.without_repairs() if is_first and self.has_prefix else style)
                new = SegmentTranslation(self.assembler, self.assembler.reserve(part.text), running, is_first)
                new.answer(None)
                is_first = False
                yield new if new.asks else None

    def _split(self, unit: Unit) -> Iterator[tuple[str | Marked, Style]]:
        style = self.splitter.style(unit.syntax, self.pair, self.split, self.checker)
        for part in self.splitter.split(unit.marked, style, self.pair, self.split):
            if isinstance(part, str) and unit.syntax.embedded:
                yield from self._split_markup(part, style)
            else:
                yield part, style

    def _split_markup(self, markup: str, style: Style) -> Iterator[tuple[str | Marked, Style]]:
        for part in style.syntax.embedded(markup) if style.syntax.embedded else [markup]:
            yield from [(part, style)] if isinstance(part, str) else self._split(part)

    def _translate(self, source: Marked, style: Style) -> Steps:
        return self._with_markup(source, style) if style.syntax.embedded else segment.translate(source, style)

    def _with_markup(self, source: Marked, style: Style) -> Steps:
        """Translate the prose inside the segment's tags, one tag at a time, and then the segment."""
        written, faults = list(source.written), frozenset[Fault]()
        for at, markup in enumerate(written):
            if len(markup) > 1:
                parts = self._split_markup(markup, style)
                running = [
                    _kept(part) if isinstance(part, str) else segment.translate(part, own) for part, own in parts
                ]
                result = steps.join((yield from steps.side_by_side(running)))
                written[at], faults = result.texts[0], faults | result.faults
        result = yield from segment.translate(type(source)(source.text, written), style)
        return result._replace(faults=result.faults | faults)


def _kept(text: str) -> Steps:
    yield from ()
    return Candidates([text])
