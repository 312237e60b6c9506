"""`translate`: each text gets a route, and the texts of each route are translated together."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import chain

from seqserve.contracts.schema import Delta, TranslateReply, TranslateRequest, Translation, TranslationDelta
from seqserve.formats import FORMATS, Options
from seqserve.inference import sizes, slices
from seqserve.inference.call import Call
from seqserve.inference.glossaries import Glossaries, Termbase
from seqserve.inference.model import GeneratingListing
from seqserve.inference.routing import Router
from seqserve.tasks.task import Task
from seqserve.tasks.translate.translator import Text, Translator
from seqserve.text import detection, languages
from seqserve.text.languages import parse
from seqserve.text.units import Unit

_MOST_SAMPLED_PARTS = 4000


async def start(
    request: TranslateRequest, call: Call, units: Sequence[Unit] = ()
) -> AsyncIterator[Delta | TranslateReply]:
    """Validate and queue the request. The iterator gives deltas if it streams, and then the reply.

    Where the texts are a file's, `units` holds each as the file's format has read it, and the caller gives the size.
    """
    call.merges_equal_jobs = True
    if not units:
        call.resize(sizes.of_texts(call.settings, request.texts, [request.target_prefix or ""]))
    router = call.catalog.router(request.model, request.version, request.source, request.target)
    router = router if request.pivot else router.without_pivots
    termbase = (
        await Glossaries(call.settings, call.executor).open(request.glossary, call.context)
        if request.glossary
        else None
    )
    if termbase:
        termbase.require(router.stated or None, request.target)
    if (request.checks != "off" or not router.stated) and not detection.is_loaded():
        await asyncio.to_thread(detection.load)
    shares: defaultdict[tuple[GeneratingListing, ...], list[Text]] = defaultdict(list)
    for text in await slices.collect(call, _texts(request, router, termbase, units)):
        shares[text.route.models].append(text)
    translators = [Translator(request, call, texts) for texts in shares.values()]
    await translators[0].begin()
    return _events(call, translators)


def _texts(
    request: TranslateRequest, router: Router, termbase: Termbase | None, units: Sequence[Unit]
) -> Iterator[Text]:
    options = Options.of(request)
    # A file is in one language, and its strings are too short to tell that one by one.
    chosen = router.choose(_sample(units)[0]) if units else None
    for index, content in enumerate(request.texts):
        sample = ""
        parts: Iterable[str | Unit] = [units[index]] if units else _read(request, content, options)
        if not router.stated and not units:
            sample, parts = _sample(parts)
        route, found = chosen or router.choose(sample)
        text = Text(index, parts, route, found)
        if found and parse(found).language != parse(request.target).language:
            text.notes["language"] = (
                f"The text seems to be in {languages.name(found)}, which no model here translates into "
                f"{languages.name(request.target.strip())}; it was taken for {languages.name(route.source)}."
            )
        if termbase and (terms := termbase.terms(route.source, request.target)) is not None:
            text.terms = terms
        elif termbase:
            text.notes["glossary"] = "The glossary has no terms for this text's language; state `source`."
        yield text


def _read(request: TranslateRequest, content: str, options: Options) -> Iterator[str | Unit]:
    """Not before its first part is asked for."""
    yield from FORMATS[request.format].read(content, options)


def _sample(parts: Iterable[str | Unit]) -> tuple[str, Iterable[str | Unit]]:
    """The first of a text's prose, and its parts again."""
    rest, seen, sample = iter(parts), [], ""
    for part in rest:
        seen.append(part)
        if isinstance(part, Unit) and (prose := part.marked.text[: 4 * detection.SAMPLE_CHARS].strip()):
            sample += prose + " "
        if len(sample) > detection.SAMPLE_CHARS or len(seen) > _MOST_SAMPLED_PARTS:
            break
    return sample, chain(seen, rest)


async def _events(call: Call, translators: list[Translator]) -> AsyncIterator[Delta | TranslateReply]:
    """The models take turns, since they may not fit in memory together."""
    found: dict[int, Translation] = {}
    for translator in translators:
        if found:
            await translator.begin()
        async for delta in translator.deltas():
            yield delta
        for index, translation in await slices.collect(call, translator.translations()):
            found[index] = translation
            call.observer.flagged(translation.flags)
    translations = [found[index] for index in range(len(found))]
    first = translations[0]
    yield TranslateReply(model=first.model, version=first.version, translations=translations, usage=call.tokens.usage())


TRANSLATE = Task(
    "translate",
    "Translate texts or HTML of any length, keeping their layout, links and placeholders.",
    TranslateRequest,
    TranslateReply,
    start,
    events={"delta": TranslationDelta},
)
