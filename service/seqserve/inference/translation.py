"""`translate`: texts become segments, segments become jobs, and the answers are put back together."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from seqserve.contracts.messages import Generated, GenerateJob
from seqserve.contracts.schema import Delta, TranslateReply, TranslateRequest, Translation
from seqserve.formats import FORMATS, Options
from seqserve.inference import sizes
from seqserve.inference.call import Call
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingListing, GeneratingModel
from seqserve.inference.routing import Router
from seqserve.inference.run import Run
from seqserve.text import detection, languages, segment
from seqserve.text.document import Document
from seqserve.text.languages import Pair
from seqserve.text.segment import Output
from seqserve.text.units import Unit

# The workers start on a large request's first segments while the rest is being split.
_FIRST_BATCH = 128
_BATCH = 4096
_LEAST_RATIO = 0.65  # of output to input tokens; below it, a model has nearly always dropped a clause


@dataclass(slots=True)
class _Text:
    index: int
    source: str
    is_done: bool  # it is in the target language already
    document: Document = field(default_factory=Document)
    warnings: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Segment:
    text: _Text
    pair: Pair
    place: int
    steps: segment.Steps
    is_first: bool
    jobs: list[GenerateJob] = field(default_factory=list)  # of its current step
    outputs: dict[int, Output] = field(default_factory=dict)  # by job


async def start(
    request: TranslateRequest, call: Call, units: Sequence[Unit] = ()
) -> AsyncIterator[Delta | TranslateReply]:
    """Validate and queue the request. The iterator gives deltas if it streams, and then the reply.

    Where the texts are a file's, `units` holds each as the file's format has read it, and the caller sets `call.size`.
    """
    if not units:
        call.size = sizes.of_texts(call.settings, request.texts, [request.target_prefix or ""])
    router = call.catalog.router(request.model, request.version, request.source, request.target)
    if router.sources[1:]:
        await asyncio.to_thread(detection.load)
    first, *others = (await call.compute(_by_model, request, router)).items()
    return _events(request, call, units, await _begin(request, call, units, *first), others)


def _by_model(request: TranslateRequest, router: Router) -> dict[GeneratingListing, list[_Text]]:
    texts: defaultdict[GeneratingListing, list[_Text]] = defaultdict(list)
    for index, content in enumerate(request.texts):
        (listing, pair), is_done = router.choose(content)
        texts[listing].append(_Text(index, pair.source, is_done))
    return texts


async def _begin(
    request: TranslateRequest, call: Call, units: Sequence[Unit], listing: GeneratingListing, texts: list[_Text]
) -> "_Translator":
    translator = _Translator(request, call, *await call.lease_generating(listing), texts)
    segments, size = translator.segments(units), _FIRST_BATCH
    while True:
        batch: list[_Segment] = await call.compute(list, islice(segments, size))
        translator.submit(batch)
        if len(batch) < size:
            return translator
        size = _BATCH


async def _events(
    request: TranslateRequest,
    call: Call,
    units: Sequence[Unit],
    translator: "_Translator",
    others: list[tuple[GeneratingListing, list[_Text]]],
) -> AsyncIterator[Delta | TranslateReply]:
    """The models take turns, since they may not fit in memory together."""
    found: dict[int, Translation] = {}
    while True:
        async for delta in translator.deltas():
            yield delta
        found |= await call.compute(translator.translations)
        if not others:
            break
        translator = await _begin(request, call, units, *others.pop(0))
    translations = [found[index] for index in range(len(found))]
    first = translations[0]
    yield TranslateReply(model=first.model, version=first.version, translations=translations, usage=call.usage)


class _Translator:
    """One model's share of a request."""

    def __init__(
        self, request: TranslateRequest, call: Call, run: Run, model: GeneratingModel, texts: list[_Text]
    ) -> None:
        self._request, self._run, self._model, self._texts = request, run, model, texts
        self._decoding = Decoding(request, model, call.settings.max_beams, translating=True)
        self._waiting: dict[int, _Segment] = {}  # by job

    def segments(self, units: Sequence[Unit]) -> Iterator[_Segment]:
        """Each with its first jobs. It touches neither the loop nor the queues, so a thread may run it."""
        request, options = self._request, Options.of(self._request)
        contents = request.texts
        for text in self._texts:
            content = contents[text.index]
            pair = self._model.pairs.require(text.source, request.target)  # the leased version's own
            parts = [units[text.index]] if units else FORMATS[request.format].read(content, options)
            yield from self._split(text, pair, [content] if text.is_done else parts)
            if text.is_done:
                text.source = languages.parse(request.target).tag
                text.warnings.append(
                    "The text seems to be in the target language already; state `source` if it is not."
                )
            elif self._model.splitter.is_foreign(content, pair):
                text.warnings.append("The model cannot read this text's script, and left it as it is; check `source`.")

    def _split(self, text: _Text, pair: Pair, parts: Iterable[str | Unit]) -> Iterator[_Segment]:
        splitter, split, is_first = self._model.splitter, self._request.split, True
        for unit in parts:
            if isinstance(unit, str):
                text.document.keep(unit)
                continue
            style = splitter.style(unit, pair, split)
            for part in splitter.split(unit, pair, split):
                if isinstance(part, str):
                    text.document.keep(part)
                    continue
                new = _Segment(text, pair, text.document.reserve(part.text), segment.translate(part, style), is_first)
                self._ask(new, next(new.steps))
                is_first = False
                yield new

    def submit(self, segments: Sequence[_Segment]) -> None:
        self._run.submit([job for each in segments for job in each.jobs])
        self._waiting.update((job.id, each) for each in segments for job in each.jobs)

    async def deltas(self) -> AsyncIterator[Delta]:
        """Until every segment has its answer."""
        streams = self._request.stream
        for text in self._texts if streams else ():
            if delta := text.document.delta():
                yield Delta(index=text.index, text=delta)
        async for answer in self._run.answers():
            text = self._receive(answer)
            if streams and (delta := text.document.delta()):
                yield Delta(index=text.index, text=delta)

    def translations(self) -> dict[int, Translation]:
        translations = {}
        for text in self._texts:
            result = text.document.result()
            best, *rest = result.texts
            missing = self._decoding.search.num_return_sequences - len(result.texts)
            translations[text.index] = Translation(
                model=self._model.name,
                version=self._model.version,
                text=best,
                source=text.source,
                finish_reason="length" if result.cut or result.empty else "stop",
                warnings=text.warnings + text.document.warnings(),
                alternatives=rest + [best] * missing,
            )
        return translations

    def _ask(self, asking: _Segment, sources: list[str]) -> None:
        asking.jobs, asking.outputs = [], {}
        for source in sources:
            ids = self._model.tokenizer.source(source, asking.pair)
            is_opening = asking.is_first and not asking.jobs
            asking.jobs.append(self._decoding.job(ids, asking.pair, _cap(len(ids)), prefix=is_opening))

    def _receive(self, answer: Generated) -> _Text:
        answered, model = self._waiting.pop(answer.id), self._model
        texts = [model.tokenizer.decode(hypothesis.tokens) for hypothesis in answer.hypotheses]
        best, job = answer.hypotheses[0], next(job for job in answered.jobs if job.id == answer.id)
        is_cut = best.finish_reason == "length"
        is_free = not (self._request.max_new_tokens or model.config.defaults.max_new_tokens or job.prefix)
        is_astray = is_free and (is_cut or len(best.tokens) < _LEAST_RATIO * len(job.source))
        answered.outputs[answer.id] = Output(texts, cut=is_cut, astray=is_astray)
        if len(answered.outputs) == len(answered.jobs):
            step = segment.advance(answered.steps, [answered.outputs[job.id] for job in answered.jobs])
            if isinstance(step, Output):
                answered.text.document.fill(answered.place, step)
            else:
                self._ask(answered, step)
                self.submit([answered])
        return answered.text


def _cap(source_tokens: int) -> int:
    """Room for a wordy language, but not for a model that has begun to repeat itself."""
    return source_tokens * 5 // 2 + 10
