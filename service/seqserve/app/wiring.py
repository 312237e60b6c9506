"""A running store as one context manager, which the command line, the Python API and the tests share."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from seqserve.contracts.backend import Backend
from seqserve.contracts.evaluation import Evaluation
from seqserve.contracts.settings import Settings
from seqserve.facade import Inference
from seqserve.inference.cache import ResultCache
from seqserve.supervisor.backend import Supervisor
from seqserve.supervisor.sources import Source, open_source


@dataclass(frozen=True)
class Service:
    inference: Inference
    backend: Backend
    supervisor: Supervisor


@asynccontextmanager
async def running(settings: Settings, wait: bool = True, source: Source | None = None) -> AsyncIterator[Service]:
    """Enter once the first models have loaded or failed, or without `wait` at once. Leaving ends every worker.

    Without `wait`, the service is ready only after `supervisor.wait_until_started`. Raises Unavailable.
    """
    async with supervising(settings, source) as (backend, supervisor):
        inference = Inference(settings, backend)
        try:
            if wait:
                await supervisor.wait_until_started()
            yield Service(inference, backend, supervisor)
        finally:
            inference.abort()


@asynccontextmanager
async def supervising(settings: Settings, source: Source | None = None) -> AsyncIterator[tuple[Backend, Supervisor]]:
    """The part below `Backend`. Attach its front ends before the next `await`, at which the models begin to load."""
    supervisor = Supervisor(settings, source or open_source(settings), _judge)
    try:
        supervisor.start()
        yield ResultCache(supervisor, settings.result_cache) if settings.result_cache else supervisor, supervisor
    finally:
        await supervisor.close()


async def _judge(settings: Settings, backend: Backend, examples: Path) -> Evaluation:
    await asyncio.to_thread(importlib.import_module, "seqserve.evaluation.scoring")  # only a store with examples does
    from seqserve.evaluation import scoring

    return await scoring.score(settings, backend, examples)
