"""Texts that share their models: they become segments, segments become jobs, and the answers become translations.

A text of any length is split, and given to the workers, a window of segments at a time.
"""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from seqserve.contracts.messages import Generated
from seqserve.contracts.schema import Flag, TranslateRequest, Translation, TranslationDelta
from seqserve.inference import slices
from seqserve.inference.call import Call
from seqserve.inference.routing import Direction
from seqserve.tasks.translate.pivot import Leg
from seqserve.text.assembler import Assembler as Document
from seqserve.text.checking import faults, locales
from seqserve.text.checking.checks import Checker
from seqserve.text.checking.faults import Fault
from seqserve.text.draft import Draft
from seqserve.text.draft import SegmentTranslation as Segment
from seqserve.text.glossary import Terms
from seqserve.text.languages import parse
from seqserve.text.steps import Beams
from seqserve.text.steps import Candidates as Output
from seqserve.text.units import Unit

# Jobs with the workers. A second attempt waits behind these only, and not behind the whole request.
_IN_FLIGHT = max(1024, 128 * (os.cpu_count() or 1))
_WHILE_SPLITTING = 256  # the rest wait to be sorted by length
_REFILL = 64
_WINDOW = 4 * _IN_FLIGHT  # segments that are split and not finished
_MOST_FLAGGED = 10_000  # spans in a reply, or ten for each text

_UNREADABLE = "The model cannot read this text's script, and left it as it is; check `source`."


@dataclass(slots=True)
class Text:
    index: int
    parts: Iterable[str | Unit]
    route: Direction
    found: str | None  # its language, where that is not the route's source
    terms: Terms | None = None
    notes: dict[Flag, str] = field(default_factory=dict)  # warnings about the whole of it
    document: Document = field(init=False)


@dataclass(slots=True)
class _Step:
    """What a segment is waiting for."""

    text: Text
    number: int
    segment: Segment
    outputs: list[Output | None] = field(default_factory=list)


@dataclass(slots=True)
class _Ask:
    """One text for the model."""

    step: _Step
    position: int  # among its step's
    source: str
    wants_beams: bool
    is_cut: bool = False  # before it reached the last model


class Translator:
    def __init__(self, request: TranslateRequest, call: Call, texts: list[Text]) -> None:
        self._request, self._call, self._texts = request, call, texts
        self._listings = texts[0].route.models
        self._legs: dict[int, Leg] = {}
        self._turn = 0  # the leg whose model is leased
        self._backlogs: list[list[_Ask]] = [[] for _ in self._listings]  # for each leg, the next last
        self._waiting: dict[int, _Ask] = {}  # by job
        self._unsplit: Iterator[Text] | None = self._split()
        self._numbers = count()
        self._open = 0
        self._changed: dict[int, Text] = {}  # those that may have a delta

    async def begin(self) -> None:
        """Lease the first model, and give it its first jobs."""
        await self._lease(0)
        await self._feed()

    async def deltas(self) -> AsyncIterator[TranslationDelta]:
        """Until every segment has its answer."""
        while True:
            for delta in self._deltas():
                yield delta
            while self._can_split and 0 < self._open < _WHILE_SPLITTING and not self._leg.run.has_events:
                await self._feed()  # a slow slice gives few jobs, and the workers would idle until their first answer
            async for answer in self._leg.run.answers():
                self._receive(answer)
                if self._unsplit or self._backlogs[self._turn]:
                    await self._feed()
                for delta in self._deltas():
                    yield delta
            if not self._unsplit and not self._open:
                return
            if not self._can_split and not self._backlogs[self._turn]:
                await self._lease((self._turn + 1) % len(self._listings))
            await self._feed()

    def translations(self) -> Iterator[tuple[int, Translation]]:
        """Each with its index."""
        request, leg = self._request, self._legs[max(self._legs)]
        for text in self._texts:
            document, route = text.document, text.route
            best, *rest = document.texts()
            translation = Translation(
                model=leg.model.name,
                version=leg.model.version,
                text=best,
                source=text.found or self._legs[0].pair(route).source,
                finish_reason="length" if Fault.CUT in document.faults or Fault.EMPTY in document.faults else "stop",
                warnings=[*text.notes.values(), *document.warnings()],
                alternatives=rest,
                flags=[],
                flagged=[],
                via=route.via,
            )
            if translation.warnings and request.checks != "off":
                translation.flags = list(dict.fromkeys([*text.notes, *faults.flags(document.faults)]))
                translation.flagged = document.flagged
            yield text.index, translation

    @property
    def _can_split(self) -> bool:
        return self._unsplit is not None and self._turn == 0 and self._open < _WINDOW

    async def _lease(self, turn: int) -> None:
        run, model = await self._call.lease_generating(self._listings[turn])
        is_last = turn == len(self._listings) - 1
        self._leg = self._legs[turn] = Leg(self._request, run, model, self._call.settings.max_beams, turn == 0, is_last)
        self._turn = turn

    async def _feed(self) -> None:
        backlog = self._backlogs[self._turn]
        if self._can_split and (not self._waiting or self._open <= _WINDOW - _WHILE_SPLITTING):
            assert self._unsplit
            touched, is_done = await slices.advance(self._call, self._unsplit)
            self._changed.update((text.index, text) for text in touched)
            self._unsplit = None if is_done else self._unsplit
            if self._request.stream:  # in the text's order
                backlog.sort(key=lambda ask: -ask.step.number)
            else:  # the longest first, so that all end together
                backlog.sort(key=lambda ask: len(ask.source))
        most = _WHILE_SPLITTING if self._can_split and self._open < _WINDOW // 2 else _IN_FLIGHT
        if backlog and (room := min(most - len(self._waiting), len(backlog))) >= min(_REFILL, len(backlog)):
            self._submit([backlog.pop() for _ in range(min(room, _WHILE_SPLITTING))])

    def _submit(self, asks: list[_Ask]) -> None:
        jobs = []
        for ask in asks:
            is_opening = ask.step.segment.is_first and not ask.position
            job, is_cut = self._leg.job(ask.source, ask.step.text.route, ask.wants_beams, is_opening)
            ask.is_cut |= is_cut
            jobs.append(job)
        self._leg.run.submit(jobs)
        self._waiting.update(zip((job.id for job in jobs), asks, strict=True))

    def _split(self) -> Iterator[Text]:
        """Fills the first leg's backlog, and yields after each small piece of work. A thread may run it."""
        request, leg = self._request, self._legs[0]
        ranks, most_flagged = request.num_return_sequences or leg.ranks, max(_MOST_FLAGGED // len(self._texts), 10)
        for text in self._texts:
            text.document = Document(ranks, most_flagged)
            checker, has_prefix = self._checker(text, leg), bool(request.target_prefix)
            draft = Draft(leg.model.splitter, leg.pair(text.route), checker, text.document, request.split, has_prefix)
            for segment in draft.segments(text.parts):
                if segment:
                    self._open += 1
                    self._ask(_Step(text, next(self._numbers), segment))
                yield text
            if draft.is_unreadable:
                text.notes["language"] = f"{_UNREADABLE} {text.notes.get('language', '')}".strip()

    def _checker(self, text: Text, leg: Leg) -> Checker:
        request, source = self._request, leg.pair(text.route).source
        is_target = text.found is not None and parse(text.found).language == parse(leg.target).language
        is_foreign = text.found is not None and not is_target
        return Checker(
            "warn" if is_foreign and request.checks == "repair" else request.checks,
            locales.of(source),
            locales.of(parse(leg.target).tag),
            leg.model.splitter.lexicon,
            text.terms or None,
            expects_target=is_target,
            is_length_set=leg.is_length_set,
        )

    def _ask(self, step: _Step) -> None:
        asks = step.segment.asks
        step.outputs = [None] * len(asks)
        new = [_Ask(step, at, text, isinstance(text, Beams)) for at, text in enumerate(asks)][::-1]
        # Beam searches step apart from greedy ones, so they go last and together, unless a stream waits for them.
        place = 0 if new and new[0].wants_beams and not self._request.stream else len(self._backlogs[0])
        self._backlogs[0][place:place] = new

    def _receive(self, answer: Generated) -> None:
        ask = self._waiting.pop(answer.id)
        step, output = ask.step, self._leg.output(answer, ask.step.text.route)
        if self._turn < len(self._listings) - 1:
            ask.source, ask.is_cut = output.texts[0], ask.is_cut or Fault.CUT in output.faults
            self._backlogs[self._turn + 1].append(ask)
            return
        step.outputs[ask.position] = output._replace(faults=frozenset([Fault.CUT])) if ask.is_cut else output
        if None not in step.outputs:
            step.segment.answer([output for output in step.outputs if output])
            if step.segment.asks:
                self._ask(step)
            else:
                self._changed[step.text.index] = step.text
                self._open -= 1

    def _deltas(self) -> list[TranslationDelta]:
        changed, self._changed = self._changed, {}
        found = ((index, *text.document.delta()) for index, text in changed.items()) if self._request.stream else ()
        return [
            TranslationDelta(index=index, text=text, flagged=[] if self._request.checks == "off" else flagged)
            for index, text, flagged in found
            if text
        ]
