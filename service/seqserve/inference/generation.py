"""`generate` and `score`: the raw model, with one job for each input."""

import math
from collections.abc import AsyncIterator

from seqserve.contracts.messages import Generated, GenerateJob, Scored, ScoreJob, Tokens
from seqserve.contracts.schema import (
    Alternative,
    Delta,
    GenerateReply,
    GenerateRequest,
    Output,
    Score,
    ScoreReply,
    ScoreRequest,
)
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference import sizes
from seqserve.inference.call import Call
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingModel
from seqserve.inference.run import Run
from seqserve.text.languages import Pair


async def start(request: GenerateRequest, call: Call) -> AsyncIterator[Delta | GenerateReply]:
    """Validate and queue the request. The iterator gives deltas if it streams, and the reply last."""
    listing = call.catalog.generating(request.model, request.version)
    call.size = sizes.of_texts(call.settings, request.inputs, [request.target_prefix or ""])
    run, model = await call.lease_generating(listing)
    jobs = await call.compute(_generate_jobs, request, model, call.settings.max_beams)
    run.submit(jobs)
    return _events(request, model, call, run, {job.id: index for index, job in enumerate(jobs)})


async def score(request: ScoreRequest, call: Call) -> ScoreReply:
    listing = call.catalog.generating(request.model, request.version)
    call.size = sizes.of_texts(call.settings, request.inputs, request.targets)
    if len(request.inputs) != len(request.targets):
        raise InvalidRequest(
            f"There are {len(request.inputs)} inputs and {len(request.targets)} targets; give one target for each."
        )
    run, model = await call.lease_generating(listing)
    jobs = await call.compute(_score_jobs, request, model)
    run.submit(jobs)
    found = {answer.id: answer.log_probs async for answer in run.events() if isinstance(answer, Scored)}
    scores = [Score(log_prob=math.fsum(found[job.id]), token_log_probs=found[job.id]) for job in jobs]
    return ScoreReply(model=model.name, version=model.version, scores=scores)


def _generate_jobs(request: GenerateRequest, model: GeneratingModel, max_beams: int) -> list[GenerateJob]:
    pair = model.pairs.require(request.source_language, request.target_language)
    decoding = Decoding(request, model, max_beams)
    jobs = [decoding.job(_source(model, pair, index, text), pair) for index, text in enumerate(request.inputs)]
    for job in jobs:
        job.scores, job.stream = request.scores, request.stream
    return jobs


def _score_jobs(request: ScoreRequest, model: GeneratingModel) -> list[ScoreJob]:
    pair = model.pairs.require(request.source_language, request.target_language)
    jobs = []
    for index, (text, target_text) in enumerate(zip(request.inputs, request.targets, strict=True)):
        target = model.tokenizer.target(target_text, pair)
        _check_length(f"Target {index}", target, model.manifest.max_target_tokens, "shorten it")
        jobs.append(ScoreJob(0, _source(model, pair, index, text), target, pair.start))
    return jobs


def _source(model: GeneratingModel, pair: Pair, index: int, text: str) -> list[int]:
    source = model.tokenizer.source(text, pair)
    advice = "shorten it, or use translate, which splits long texts"
    _check_length(f"Input {index}", source, model.manifest.max_source_tokens, advice)
    return source


def _check_length(what: str, tokens: list[int], limit: int, advice: str) -> None:
    if not tokens:
        raise InvalidRequest(f"{what} has no tokens, and this model needs at least one.")
    if len(tokens) > limit:
        raise TooLarge(f"{what} has {len(tokens)} tokens and the model takes at most {limit}; {advice}.")


async def _events(
    request: GenerateRequest, model: GeneratingModel, call: Call, run: Run, places: dict[int, int]
) -> AsyncIterator[Delta | GenerateReply]:
    streams = {job_id: model.tokenizer.stream() for job_id in places} if request.stream else {}
    outputs: dict[int, Output] = {}
    async for event in run.events():
        text = ""
        if isinstance(event, Tokens):
            text = streams[event.id].add(event.tokens)
        elif isinstance(event, Generated):
            outputs[event.id] = _output(model, event)
            if streams:
                text = streams.pop(event.id).finish(event.hypotheses[0].tokens)
        if text:
            yield Delta(index=places[event.id], text=text)
    ordered = [outputs[job_id] for job_id in places]
    yield GenerateReply(model=model.name, version=model.version, outputs=ordered, usage=call.usage)


def _output(model: GeneratingModel, answer: Generated) -> Output:
    best, *others = (
        Alternative(
            text=model.tokenizer.decode(each.tokens),
            token_ids=each.tokens,
            score=each.score,
            finish_reason=each.finish_reason,
        )
        for each in answer.hypotheses
    )
    return Output(**best.__dict__, alternatives=others)
