"""A job on the host: from its options to what its slots are given, and from their token histories to its answer."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from seqserve.contracts.messages import (
    PLACEHOLDER,
    AlignJob,
    Answer,
    Generated,
    GenerateJob,
    Hypothesis,
    Job,
    PredictJob,
    Scored,
    ScoreJob,
    Search,
)
from seqserve.engine import sources
from seqserve.engine.protocol import MIN_LOG_PROB
from seqserve.engine.static.model import SlotKind, StaticModel
from seqserve.engine.static.processors import PROCESSORS
from seqserve.engine.static.search import Extras
from seqserve.engine.static.slots import LOG_PROB, NOTHING, TOKEN, SlotOptions
from seqserve.errors import InvalidRequest
from seqserve.store.manifest import Generation


class Demand(NamedTuple):
    """The pool that a job takes, and the recording of its search."""

    kind: SlotKind
    extras: Extras


@dataclass(eq=False, slots=True)
class JobProgress:
    """A job, and what has come of it."""

    job: GenerateJob | ScoreJob
    kind: SlotKind
    extras: Extras
    bans: list[list[int]]  # those that the slot must hold
    processors: list[bool]  # whether it asks for each of `Generation.processors`
    parts: list["Part"] = field(default_factory=list)
    results: dict[int, list[Hypothesis]] = field(default_factory=dict)  # by part
    started: bool = False
    streamed: int = 0  # tokens


@dataclass(eq=False, slots=True)
class Part:
    """What takes one slot: a beam search, a greedy search, one of a job's samples, or one of its targets."""

    progress: JobProgress
    number: int
    options: SlotOptions
    given: list[int]
    slot: int = -1

    def uniforms(self, target: int) -> NDArray[np.float64]:
        """Random numbers by position. They equal the dynamic engine's, so a seed means the same in both."""
        values, job = np.zeros(target), self.progress.job
        if self.options.sampling and isinstance(job, GenerateJob):
            random = np.random.default_rng([job.seed, self.number])
            values[len(self.given) :] = random.random(target - len(self.given))
        return values


def plan(job: Job, model: StaticModel) -> JobProgress:
    """Raises InvalidRequest. An id or a position outside a table would break a GPU's context, so none gets there."""
    manifest = model.manifest
    if isinstance(job, AlignJob | PredictJob) or not len(job.source) or not sources.fits(job.source, manifest):
        raise InvalidRequest("This model needs a source and a target length.")
    generation = manifest.generation
    start = generation.start if job.start is None else job.start
    asked = job.processors if isinstance(job, GenerateJob) else []
    if unknown := set(asked) - set(generation.processors):
        raise InvalidRequest(f"This model has no processor {min(unknown)!r}.")
    if isinstance(job, ScoreJob):
        width, extras, bans = 1, Extras.RULES, []
        parts = [(SlotOptions(start, len(job.source), len(each), len(each), scoring=1), each) for each in job.targets]
    else:
        width, search = job.search.num_beams, job.search
        bans = [words for words in generation.banned if len(words) > 1] + [words for words in job.banned if words]
        ruled = bans or search.repetition_penalty != 1 or search.no_repeat_ngram_size or generation.processors
        extras = Extras.RULES if ruled or (job.scores and width == 1) else Extras.NONE
        extras = Extras.SAMPLING if search.do_sample and width == 1 else extras
        parts = [_generating(job, generation, start)] * (job.rows if width == 1 else 1)

    caps = [options.cap for options, _ in parts]
    if min(caps) < 1 or max(caps) > manifest.max_target_tokens or len(job.source) > manifest.max_source_tokens:
        limits = f"{manifest.max_source_tokens} tokens, and writes from 1 to {manifest.max_target_tokens}"
        raise InvalidRequest(f"This model reads at most {limits}.")
    given = (token for _, each in parts for token in each if token != PLACEHOLDER or not asked)
    _check_ids([start, *given, *chain(*bans)], manifest.vocabulary_size)
    if isinstance(job.source, list):
        _check_ids(job.source, model.source_vocabulary_size)
    kind = model.kind(width, len(job.source), max(caps), sum(map(len, bans)), extras == Extras.SAMPLING)
    progress = JobProgress(job, kind, extras, bans, [name in asked for name in generation.processors])
    progress.parts = [Part(progress, number, *part) for number, part in enumerate(parts)]
    return progress


def demand(search: Search, model: StaticModel) -> Demand:
    """What a short source with these options needs. `max_new_tokens` is cut to the model's limit."""
    manifest = model.manifest
    source = sources.synthetic([0], manifest)
    search = replace(search, max_new_tokens=min(search.max_new_tokens, manifest.max_target_tokens))
    progress = plan(GenerateJob(0, source, search), model)
    return Demand(progress.kind, progress.extras)


def _generating(job: GenerateJob, generation: Generation, start: int) -> tuple[SlotOptions, list[int]]:
    search, first = job.search, generation.forced_first if job.first is None else job.first
    given = ([] if first is None else [first]) + job.prefix
    uncounted = len(given) if job.prefix else 0
    options = SlotOptions(
        start,
        len(job.source),
        len(given),
        cap=uncounted + search.max_new_tokens if search.max_new_tokens else 0,
        uncounted=uncounted,
        shortest=uncounted + search.min_new_tokens,
        length_penalty=search.length_penalty,
        stops_early=search.early_stopping is True,
        judged_at_cap=search.early_stopping == "never" and search.length_penalty > 0,
        repetition_penalty=search.repetition_penalty,
        ngram=search.no_repeat_ngram_size,
        sampling=search.do_sample,
        temperature=search.temperature,
        top_k=search.top_k,
        top_p=search.top_p,
    )
    return options, given


def _check_ids(ids: list[int], size: int) -> None:
    if min(ids) < 0 or max(ids) >= size:
        raise InvalidRequest(f"This model's token ids are from 0 to {size - 1}.")


def ban_table(bans: list[list[int]], size: int) -> NDArray[np.int64]:
    """A row of `Slots.bans`."""
    table, lengths = np.zeros((3, size), np.int64), np.array([len(words) for words in bans], np.int64)
    table[0, : lengths.sum()] = list(chain(*bans))
    table[1, lengths.cumsum() - lengths] = table[2, lengths.cumsum() - 1] = 1
    return table


def finish(part: Part, finished: NDArray[Any], outputs: NDArray[Any], generation: Generation) -> Answer | None:
    """Take a slot's finished histories. Returns the job's answer if this was its last part."""
    progress, job = part.progress, part.progress.job
    wanted = job.search.num_return_sequences if isinstance(job, GenerateJob) else 1
    found = (_hypothesis(part, history, generation) for history in finished[:wanted] if history[TOKEN, 0] != NOTHING)
    progress.results[part.number] = list(found)
    if len(progress.results) < len(progress.parts):
        return None
    hypotheses = [each for number in range(len(progress.parts)) for each in progress.results[number]]
    if isinstance(job, ScoreJob):
        return Scored(job.id, [value for each in hypotheses for value in each.log_probs or ()])
    values = {name: float(outputs[generation.processors.index(name)]) for name in job.processors}
    named = {key: [value] for name, value in values.items() if (key := PROCESSORS[name].output) and not np.isnan(value)}
    return Generated(job.id, hypotheses, named)


def _hypothesis(part: Part, history: NDArray[Any], generation: Generation) -> Hypothesis:
    options, job, tokens = part.options, part.progress.job, _tokens(history)
    forced = len(tokens) <= options.given or (len(tokens) == options.cap and generation.forced_last)
    hypothesis = Hypothesis(tokens, "stop" if tokens[-1] in generation.ends and not forced else "length")
    if isinstance(job, ScoreJob) or job.scores:
        hypothesis.log_probs = history[LOG_PROB, : len(tokens)].clip(min=MIN_LOG_PROB).tolist()
        total = max(sum(hypothesis.log_probs or ()), MIN_LOG_PROB)
        hypothesis.score = total / (len(tokens) - options.uncounted) ** options.length_penalty
    return hypothesis


def settled(histories: NDArray[Any], finished: NDArray[Any]) -> list[int]:
    """The start of the first hypothesis that can no longer change: what all beams, live or finished, agree on."""
    rows = np.concatenate([histories[:, TOKEN], finished[finished[:, TOKEN, 0] != NOTHING, TOKEN]])
    agreed = np.logical_and.accumulate((rows == rows[0]).all(0))
    return _tokens(histories[0][:, agreed])


def _tokens(history: NDArray[Any]) -> list[int]:
    tokens: list[int] = history[TOKEN][history[TOKEN] != NOTHING].astype(np.int64).tolist()
    return tokens
