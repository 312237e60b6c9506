"""A text that fits the model is summarised once. A longer one is cut into parts, whose summaries are the next text."""

from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from seqserve.contracts.messages import Generated, GenerateJob
from seqserve.contracts.schema import DecodingRequest
from seqserve.contracts.summaries import SummarizeReply, SummarizeRequest, Summary
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference import sizes, slices
from seqserve.inference.call import Call
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingListing, GeneratingModel, Listing
from seqserve.store.manifest import Summarization
from seqserve.tasks.generate.inputs import truncated
from seqserve.tasks.summarize import numbers, parts
from seqserve.tasks.task import Task
from seqserve.text import unreadable
from seqserve.text.languages import RAW, Pair

_MIN_PART_TOKENS = 16
_SHRINK = 3  # a part's summary has at most this fraction of a part's tokens, so that the rounds end


def settings_of(model: Listing) -> Summarization | None:
    """Those of `model.yaml`, or else the checkpoint's. None for a model that can only translate."""
    if not isinstance(model, GeneratingListing):
        return None
    own, stated = model.manifest.summarization, model.config.summarize
    if not own and any(pairs.prefix for pairs in model.manifest.languages):
        own = Summarization(prefix="summarize: ")  # T5's other tasks are asked for in words too
    if stated:
        return (own or Summarization()).model_copy(update=stated.model_dump(exclude_none=True))
    return own or (None if model.manifest.languages else Summarization())


@dataclass
class _Text:
    text: str  # the source, and after each round its parts' summaries
    pair: Pair
    warnings: list[str]
    source: list[str] = field(default_factory=list)  # the first round's parts
    jobs: list[GenerateJob] = field(default_factory=list)  # this round's
    passes: int = 0
    is_last_round: bool = False
    summary: Summary | None = None


class _Summarizer:
    def __init__(self, request: SummarizeRequest, model: GeneratingModel, max_beams: int) -> None:
        if not (settings := settings_of(model)):
            raise InvalidRequest(
                f"{model.name!r} is a translation model. If it was trained to summarise, add `summarize: {{}}` to its "
                "model.yaml."
            )
        options = DecodingRequest.model_construct(**request.model_dump(exclude={"text", "truncate"}))
        self._decoding = Decoding(options, model, max_beams, task_defaults=settings.defaults)
        self._model, self._tokenizer = model, model.tokenizer
        self._prefix, self._truncates = settings.prefix, request.truncate
        self._warnings = []
        if settings.prefix and not (model.manifest.summarization or model.config.summarize):
            self._warnings.append(
                "This export has no settings for summaries, so the model's general ones were used. If its checkpoint "
                "has some, export it again with --force."
            )

    def begin(self, text: str) -> _Text:
        text, pair = self._tokenizer.languages.read(text, RAW)
        summary = None if text.strip() else Summary(text="", passes=0)
        return _Text(text, replace(pair, prefix=self._prefix), list(self._warnings), summary=summary)

    def prepare(self, text: _Text) -> None:
        """Make the jobs of the text's next round."""
        tokenizer, pair, limit = self._tokenizer, text.pair, self._model.manifest.max_source_tokens
        around = len(tokenizer.source("", replace(pair, prefix="")))

        def count(part: str) -> int:
            return tokenizer.count(pair.prefix + part) + around

        text.passes += 1
        text.is_last_round = (fits := count(text.text) <= limit) or self._truncates
        if text.is_last_round:
            pieces = [text.text if fits else tokenizer.head(text.text)]
            closing = [*self._model.manifest.tokenizer.after, *pair.after]
            text.jobs = [self._decoding.job(truncated(tokenizer.source(pieces[0], pair), closing, limit), pair)]
            if not fits:
                text.warnings.append(f"The text was truncated to its first {len(text.jobs[0].source)} tokens.")
        else:
            if (room := limit - (fixed := count(""))) < _MIN_PART_TOKENS:
                raise TooLarge(f"The text does not fit this model's {limit} tokens, which are too few for parts.")
            pieces = parts.split(text.text, lambda part: max(count(part) - fixed, 0), room)
            # Some models write what takes more tokens to read again. Their summaries get shorter with each round.
            most = max(room // _SHRINK >> max(text.passes - _rounds_expected(text), 0), 1)
            text.jobs = [self._part_job(tokenizer.source(piece, pair), pair, most) for piece in pieces]
        if not text.source:
            tokens = [token for job in text.jobs if isinstance(job.source, list) for token in job.source]
            text.warnings += unreadable.warnings(tokenizer, "\n".join(pieces), tokens)
        text.source = text.source or pieces

    def accept(self, text: _Text, answers: dict[int, Generated]) -> None:
        hypotheses = [each for job in text.jobs for each in answers[job.id].hypotheses]
        written = [self._tokenizer.decode(each.tokens) for each in hypotheses]
        if not text.is_last_round:
            text.text = "\n\n".join(each.strip() for each in written)
            return
        invented = numbers.invented("\n".join(written), text.source)
        text.summary = Summary(
            text=written[0],
            passes=text.passes,
            finish_reason=hypotheses[0].finish_reason,
            warnings=[*text.warnings, *(f"The summary has the number {n}, which the text lacks." for n in invented)],
            alternatives=written[1:],
        )

    def _part_job(self, source: list[int], pair: Pair, most: int) -> GenerateJob:
        job = self._decoding.job(source, pair, prefix=False)
        longest = min(job.search.max_new_tokens, most)
        shortest = min(job.search.min_new_tokens, longest)
        job.search = structs.replace(
            job.search, max_new_tokens=longest, min_new_tokens=shortest, num_return_sequences=1
        )
        return job


def _rounds_expected(text: _Text) -> int:
    """If each round halves the number of parts."""
    return max(len(text.source).bit_length(), 1)


async def run(request: SummarizeRequest, call: Call) -> SummarizeReply:
    call.resize(sizes.of_texts(call.settings, request.texts, [request.target_prefix or ""]))
    run, model = await call.lease_generating()
    summarizer = await call.compute(_Summarizer, request, model, call.settings.max_beams)
    texts = await slices.collect(call, map(summarizer.begin, request.texts))
    while unfinished := [text for text in texts if not text.summary]:
        await slices.collect(call, map(summarizer.prepare, unfinished))
        run.submit([job for text in unfinished for job in text.jobs])
        answers = {answer.id: answer async for answer in run.answers()}
        await slices.collect(call, map(partial(summarizer.accept, answers=answers), unfinished))
    summaries = [text.summary for text in texts if text.summary]
    return SummarizeReply(model=model.name, version=model.version, summaries=summaries, usage=call.tokens.usage())


SUMMARIZE = Task(
    "summarize",
    "Summarise texts of any length.",
    SummarizeRequest,
    SummarizeReply,
    run,
    fits=lambda model: settings_of(model) is not None,
)
