"""Whether the static engine gives an export's known answers. A replay that reads freed memory raises nothing."""

import gc
from collections.abc import Sequence
from itertools import count

import torch

from seqserve.contracts.messages import Answer, Failed, Generated, GenerateJob, Scored, ScoreJob, Search, Source
from seqserve.engine import probes
from seqserve.engine.static.engine import StaticEngine
from seqserve.engine.static.jobs import Demand
from seqserve.engine.static.model import StaticModel
from seqserve.errors import ModelError

_STEPS = 4


def check(engine: StaticEngine, model: StaticModel) -> None:
    """Raises ModelError. The first round records, and the second replays after dead memory has been overwritten."""
    for _ in range(2 if model.recorder.on else 1):
        for copies in (1, 24 if model.recorder.on_cuda else 2):  # of each probe in a batch
            with engine.pinning_default_pools():
                _check_scores(engine, model, copies)
                for demand in engine.default_demands:
                    _check_searches(engine, model, copies, demand)
        gc.collect()
        if model.recorder.on:
            _overwrite_freed_memory(model.device)


def _overwrite_freed_memory(device: torch.device) -> None:
    """Fill blocks of every size with NaN. All are held at once, or the allocator would hand out the same one again."""
    blocks = [torch.full([1 << 2 * power], torch.nan, device=device) for power in range(12) for _ in range(4)]
    del blocks


def _check_scores(engine: StaticEngine, model: StaticModel, copies: int) -> None:
    manifest = model.manifest
    known = manifest.probes * copies
    found = _scores(engine, [(probes.source_of(probe, manifest), probe.target) for probe in known])
    errors = [
        a - b for probe, each in zip(known, found, strict=True) for a, b in zip(each, probe.log_probs, strict=True)
    ]
    _require(errors, model, f"its probes' log-probabilities, in a batch of {len(known)},")


def _check_searches(engine: StaticEngine, model: StaticModel, copies: int, demand: Demand) -> None:
    """Check the searches against scoring, which the probes have already verified."""
    manifest = model.manifest
    sources = [probes.source_of(probe, manifest) for probe in manifest.probes] * copies
    steps, width = min(_STEPS, manifest.max_target_tokens), demand.kind.width
    search = Search(steps, steps, num_beams=width, do_sample=demand.kind.sampled, top_k=1)
    plain, scored = (
        [
            each.hypotheses[0]
            for each in _run(engine, [GenerateJob(0, x, search, scores=scores) for x in sources], demand)
            if isinstance(each, Generated)
        ]
        for scores in (False, True)
    )
    truths = _scores(
        engine,
        [(source, each.tokens) for found in (plain, scored) for source, each in zip(sources, found, strict=True)],
    )
    errors = [0.0]
    for ours, theirs, our_truth, truth in zip(plain, scored, truths, truths[len(sources) :], strict=False):
        # Bans only raise a probability that is normalised after them, and a forced token's is given as 0.
        renormalized = width == 1 or manifest.generation.renormalize
        gaps = [stated - true for stated, true in zip(theirs.log_probs or (), truth, strict=True) if stated]
        errors += [min(gap, 0) if renormalized else gap for gap in gaps]
        # The two searches may part at a tie, and only there.
        parting = next((n for n, (a, b) in enumerate(zip(ours.tokens, theirs.tokens, strict=False)) if a != b), 0)
        errors.append(our_truth[parting] - truth[parting] if width == 1 else (sum(our_truth) - sum(truth)) / steps)
    _require(errors, model, f"the log-probabilities of its search at beam width {width}")


def _require(errors: list[float], model: StaticModel, what: str) -> None:
    if (worst := probes.excess(errors, model.manifest)) is not None:
        raise ModelError(f"The model gives wrong answers: {what} are off by up to {worst:.3g}.")


def _scores(engine: StaticEngine, pairs: list[tuple[Source, list[int]]]) -> list[list[float]]:
    answers = _run(engine, [ScoreJob(0, source, target) for source, target in pairs])
    return [answer.log_probs for answer in answers if isinstance(answer, Scored)]


def _run(engine: StaticEngine, jobs: Sequence[GenerateJob | ScoreJob], like: Demand | None = None) -> list[Answer]:
    """Run the jobs to their ends. The last joins a step late, so that the slots are at different positions."""
    answers: list[Answer] = []
    for number, job in enumerate(jobs):
        if number == len(jobs) - 1:
            answers += engine.step().answers
        job.id = number
        engine.add(job, like)
    for step in count():
        if not engine.busy:
            break
        if step > 100 * len(jobs):
            raise ModelError("The model gives wrong answers: a search does not end.")
        answers += engine.step().answers
    if failed := next((answer for answer in answers if isinstance(answer, Failed)), None):
        raise ModelError(failed.message)
    return sorted(answers, key=lambda answer: answer.id)
