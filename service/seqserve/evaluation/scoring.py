"""The gate's judge: one version's scores on its model's own examples, by the way that any request takes."""

import asyncio
from pathlib import Path

from seqserve.contracts.backend import Backend
from seqserve.contracts.evaluation import Evaluation
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, ModelError
from seqserve.evaluation.suite import Suite
from seqserve.facade import Inference
from seqserve.store import examples

_CONCURRENCY = 8  # few, since the version before it serves on the same cores


async def score(settings: Settings, backend: Backend, path: Path) -> Evaluation:
    """`backend` has only that version. Raises SeqserveError where another attempt may succeed."""
    [model] = backend.snapshot().models.values()
    [version] = model.versions
    inference = Inference(settings.model_copy(update={"tenants": None}), backend)
    try:
        suite = await asyncio.to_thread(lambda: Suite(examples.read(path), path.name))
        result = await suite.run(inference, model.name, version, _CONCURRENCY)
    except (InvalidRequest, ModelError) as error:
        return Evaluation(fault=str(error))
    scores = {name: float(f"{value:.6g}") for name, value in result.scores.items()}
    return Evaluation(scores, suite.metrics[0].higher_is_better, len(result.errors))
