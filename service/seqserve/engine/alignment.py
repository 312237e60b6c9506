"""Adds `AlignJob`s to either engine. They run on a graph of their own, so that no other job pays for them."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np

from seqserve.admission.fair_queue import fair_order
from seqserve.contracts.messages import Aligned, AlignJob, Answer, Failed, Job, Report
from seqserve.engine import failures, sources
from seqserve.engine.protocol import Engine
from seqserve.engine.time_warping import first_positions
from seqserve.runtimes import brief
from seqserve.runtimes.arrays import arrays_on
from seqserve.runtimes.graph import Graph, OutOfMemory
from seqserve.store.manifest import Manifest


class AligningEngine:
    """An `Engine`. While both have work, alignments and the engine inside get equal time."""

    def __init__(self, engine: Engine, manifest: Manifest, open_graph: Callable[[], Graph]) -> None:
        """The graph is opened for the first alignment."""
        self._engine, self._manifest, self._graph = engine, manifest, cache(open_graph)
        self._waiting: dict[int, AlignJob] = {}  # by id
        self._owed_seconds = 0.0  # to the engine inside
        self._last = Report(engine.capacity)  # of the engine inside

    @property
    def capacity(self) -> int:
        return self._engine.capacity

    @property
    def busy(self) -> bool:
        return bool(self._waiting) or self._engine.busy

    def add(self, job: Job) -> None:
        if isinstance(job, AlignJob):
            self._waiting[job.id] = job
        else:
            self._engine.add(job)

    def cancel(self, job_id: int) -> None:
        self._waiting.pop(job_id, None)
        self._engine.cancel(job_id)

    def step(self, alone: bool = False) -> Report:
        if not self._waiting or (self._engine.busy and self._owed_seconds > 0):
            self._last = self._engine.step(alone)
            self._owed_seconds -= self._last.seconds
            return self._last
        began = time.perf_counter()
        in_order = fair_order(self._waiting, lambda job_id: self._waiting[job_id].context)
        job = self._waiting.pop(min(in_order, key=lambda job_id: self._waiting[job_id].context.is_batch))
        report = Report(self.capacity, [self._answer(job)], started=[job.id], batch_size=1, backlog=self._last.backlog)
        report.active_rows, report.state_bytes = self._last.active_rows * self._engine.busy, self._last.state_bytes
        self._owed_seconds = report.seconds = time.perf_counter() - began
        return report

    def _answer(self, job: AlignJob) -> Answer:
        if not self._fits(job):
            return Failed(job.id, "invalid_request", "These tokens cannot be aligned with this source.")
        try:
            graph = self._graph()
            upload = arrays_on(graph.device, self._manifest.runtime).upload
            inputs = sources.encoder_inputs([job.source]) | {"tokens": np.array(job.tokens, np.int64)}
            [attention] = graph.run({name: upload(values) for name, values in inputs.items()})
            attention = attention[:, job.first :, : job.length]
            attention = attention if graph.device is None else attention.cpu().numpy()
        except (OutOfMemory, MemoryError):
            return Failed(job.id, "too_large", "The times of words do not fit in memory; lower the model's `memory`.")
        except Exception as error:
            return Failed(job.id, "internal", f"The model failed to time the words: {brief(error)}")
        if not np.isfinite(attention).all():
            return failures.nan_output(job.id)
        return Aligned(job.id, first_positions(attention))

    def _fits(self, job: AlignJob) -> bool:
        """An id or a position outside a table would break a GPU's context."""
        manifest = self._manifest
        return (
            sources.fits(job.source, manifest)
            and 0 < job.length <= len(job.source) <= manifest.max_source_tokens
            and 0 <= job.first < len(job.tokens) <= manifest.max_target_tokens
            and 0 <= min(job.tokens) <= max(job.tokens) < manifest.vocabulary_size
        )
