"""`score`: the log-probabilities of given targets."""

import math
from itertools import chain, islice

from seqserve.contracts.messages import Scored, ScoreJob
from seqserve.contracts.schema import Score, ScoreReply, ScoreRequest
from seqserve.errors import InvalidRequest
from seqserve.inference.call import Call
from seqserve.tasks.generate import inputs
from seqserve.tasks.task import RowMapping, Task


async def run(request: ScoreRequest, call: Call) -> ScoreReply:
    call.resize(inputs.measure(request, call.settings, request.targets))
    if (count := len(request.input_ids or request.inputs)) not in (1, len(request.targets)):
        raise InvalidRequest(
            f"There are {count} inputs and {len(request.targets)} targets; give one target for each, or one input."
        )
    run, model = await call.lease_generating()
    sources = await inputs.sources(request, model, call)
    pair = sources[0].pair  # the inputs' pairs differ only on the source's side
    given = await inputs.targets(request.targets, model, call, pair)
    targets = [each.tokens for each in given]
    rows = call.settings.max_beams if count == 1 else 1  # the most that a job may have
    jobs = [
        ScoreJob(0, sources[first % count].tokens, targets[first], pair.start, targets[first + 1 : first + rows])
        for first in range(0, len(targets), rows)
    ]
    run.submit(jobs)
    found = {answer.id: answer.log_probs async for answer in run.events() if isinstance(answer, Scored)}
    values = chain.from_iterable(found[job.id] for job in jobs)
    by_target = (list(islice(values, len(target))) for target in targets)
    scores = [
        Score(log_prob=math.fsum(each), token_log_probs=each, warnings=sources[n % count].warnings + given[n].warnings)
        for n, each in enumerate(by_target)
    ]
    return ScoreReply(model=model.name, version=model.version, scores=scores)


SCORE = Task(
    "score",
    "Give the log-probability of each target, given its input.",
    ScoreRequest,
    ScoreReply,
    run,
    rows=RowMapping(output="log_prob", paired=("target",)),
)
