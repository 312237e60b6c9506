"""`translate`: texts become segments, segments become jobs, and the answers are put back together."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from seqserve.contracts.messages import Generated, GenerateJob
from seqserve.contracts.schema import Delta, TranslateReply, TranslateRequest, Translation
from seqserve.formats import FORMATS, Options
from seqserve.inference.call import Call
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingModel
from seqserve.inference.routing import Route, Router
from seqserve.text import detection, languages, segment
from seqserve.text.document import Document
from seqserve.text.segment import Output
from seqserve.text.units import Unit

# The workers start on a large request's first segments while the rest is being split.
_FIRST_BATCH = 128
_BATCH = 4096
_LEAST_RATIO = 0.65  # of output to input tokens; below it, a model has nearly always dropped a clause


@dataclass(slots=True)
class _Text:
    index: int
    route: Route
    source: str
    document: Document = field(default_factory=Document)
    warnings: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Segment:
    text: _Text
    place: int
    steps: segment.Steps
    is_first: bool
    jobs: list[GenerateJob] = field(default_factory=list)  # of its current step
    outputs: dict[int, Output] = field(default_factory=dict)  # by job


async def start(
    request: TranslateRequest, router: Router, call: Call, units: Sequence[Unit] = ()
) -> AsyncIterator[Delta | TranslateReply]:
    """Validate and queue the request. The iterator gives deltas if it streams, and then the reply.

    Where the texts are a file's, `units` holds each as the file's format has read it.
    """
    if router.sources[1:]:
        await asyncio.to_thread(detection.load)
    elif route := router.route(router.sources[0]):
        call.admit(route.model)
    translator = _Translator(request, router, call)
    segments, size = translator.segments(units), _FIRST_BATCH
    while True:
        batch: list[_Segment] = await call.compute(list, islice(segments, size))
        translator.submit(batch)
        if len(batch) < size:
            return translator.events()
        size = _BATCH


class _Translator:
    def __init__(self, request: TranslateRequest, router: Router, call: Call) -> None:
        self._request, self._router, self._call = request, router, call
        self._texts: list[_Text] = []
        self._decodings: dict[GeneratingModel, Decoding] = {}
        self._waiting: dict[int, _Segment] = {}  # by job

    def segments(self, units: Sequence[Unit]) -> Iterator[_Segment]:
        """Each with its first jobs. It touches neither the loop nor the queues, so a thread may run it."""
        request, options = self._request, Options.of(self._request)
        for index, content in enumerate(request.texts):
            route, is_done = self._router.choose(content)
            model, pair = route
            if model not in self._decodings:
                self._decodings[model] = Decoding(request, model, self._call.settings.max_beams, translating=True)
            text = _Text(index, route, languages.parse(request.target).tag if is_done else pair.source)
            self._texts.append(text)
            parts = [units[index]] if units else FORMATS[request.format].read(content, options)
            yield from self._split(text, [content] if is_done else parts)
            if is_done:
                text.warnings.append(
                    "The text seems to be in the target language already; state `source` if it is not."
                )
            elif model.splitter.is_foreign(content, pair):
                text.warnings.append("The model cannot read this text's script, and left it as it is; check `source`.")

    def _split(self, text: _Text, parts: Iterable[str | Unit]) -> Iterator[_Segment]:
        (model, pair), split, is_first = text.route, self._request.split, True
        for unit in parts:
            if isinstance(unit, str):
                text.document.keep(unit)
                continue
            style = model.splitter.style(unit, pair, split)
            for part in model.splitter.split(unit, pair, split):
                if isinstance(part, str):
                    text.document.keep(part)
                    continue
                new = _Segment(text, text.document.reserve(part.text), segment.translate(part, style), is_first)
                self._ask(new, next(new.steps))
                is_first = False
                yield new

    def submit(self, segments: Iterable[_Segment]) -> None:
        by_model: defaultdict[GeneratingModel, list[_Segment]] = defaultdict(list)
        for each in segments:
            by_model[each.text.route.model].append(each)
        for model, own in by_model.items():
            self._call.submit(model, [job for each in own for job in each.jobs])
            self._waiting.update((job.id, each) for each in own for job in each.jobs)

    async def events(self) -> AsyncIterator[Delta | TranslateReply]:
        streams = self._request.stream
        for text in self._texts if streams else ():
            if delta := text.document.delta():
                yield Delta(index=text.index, text=delta)
        async for answer in self._call.answers():
            text = self._receive(answer)
            if streams and (delta := text.document.delta()):
                yield Delta(index=text.index, text=delta)
        yield await self._call.compute(self._reply)

    def _ask(self, asking: _Segment, sources: list[str]) -> None:
        model, pair = asking.text.route
        asking.jobs, asking.outputs = [], {}
        for source in sources:
            ids = model.tokenizer.source(source, pair)
            is_opening = asking.is_first and not asking.jobs
            asking.jobs.append(self._decodings[model].job(ids, pair, _cap(len(ids)), prefix=is_opening))

    def _receive(self, answer: Generated) -> _Text:
        answered = self._waiting.pop(answer.id)
        text = answered.text
        texts = [text.route.model.tokenizer.decode(hypothesis.tokens) for hypothesis in answer.hypotheses]
        best, job = answer.hypotheses[0], next(job for job in answered.jobs if job.id == answer.id)
        is_cut = best.finish_reason == "length"
        is_free = not (self._request.max_new_tokens or text.route.model.config.defaults.max_new_tokens or job.prefix)
        is_astray = is_free and (is_cut or len(best.tokens) < _LEAST_RATIO * len(job.source))
        answered.outputs[answer.id] = Output(texts, cut=is_cut, astray=is_astray)
        if len(answered.outputs) == len(answered.jobs):
            step = segment.advance(answered.steps, [answered.outputs[job.id] for job in answered.jobs])
            if isinstance(step, Output):
                text.document.fill(answered.place, step)
            else:
                self._ask(answered, step)
                self.submit([answered])
        return text

    def _reply(self) -> TranslateReply:
        translations = []
        for text in self._texts:
            model, result = text.route.model, text.document.result()
            best, *rest = result.texts
            missing = self._decodings[model].search.num_return_sequences - len(result.texts)
            translations.append(
                Translation(
                    model=model.name,
                    version=model.version,
                    text=best,
                    source=text.source,
                    finish_reason="length" if result.cut or result.empty else "stop",
                    warnings=text.warnings + text.document.warnings(),
                    alternatives=rest + [best] * missing,
                )
            )
        first = translations[0]
        return TranslateReply(
            model=first.model, version=first.version, translations=translations, usage=self._call.usage
        )


def _cap(source_tokens: int) -> int:
    """Room for a wordy language, but not for a model that has begun to repeat itself."""
    return source_tokens * 5 // 2 + 10
