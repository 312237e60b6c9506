"""Continuous batching: jobs join and leave at every step, within one budget for their state."""

import logging
import time
from collections import deque

from seqserve.admission.fair_queue import fair_order
from seqserve.contracts.messages import AlignJob, Answer, Failed, GenerateJob, Job, PredictJob, Report, Tokens
from seqserve.engine import failures
from seqserve.engine.dynamic.background_encoder import BackgroundEncoder
from seqserve.engine.dynamic.batch import Batch
from seqserve.engine.dynamic.pool import Decoder
from seqserve.engine.dynamic.search import Searcher, positions_for, searcher_for
from seqserve.engine.limit import RowLimit
from seqserve.runtimes.graph import OutOfMemory
from seqserve.runtimes.options import SpareCores
from seqserve.store.manifest import Generation

_MAX_ENCODE_TOKENS = 512  # padded tokens encoded between two steps; a longer source is encoded alone
_GATHER_STEPS = 4  # while a large batch runs, a few new jobs wait this long for others to share an encoder pass
_COHORT_STEPS = 32  # that wait for a model whose running batches cannot be joined, where small batches cost more
_STEP_OVERHEAD_ROWS = 2  # a step costs about as much as this many more rows, for reading the weights
_ENCODED_TOKENS_PER_ROW = 2  # encoding this many tokens costs about as much as one row of a step
_SHORT_SOURCE_TOKENS, _SHORT_TARGET_TOKENS = 256, 512  # the first length class; each further one is four times as long

_Kind = tuple[int, int, bool, int | None]

log = logging.getLogger(__name__)


class ContinuousEngine:
    def __init__(
        self,
        decoder: Decoder,
        generation: Generation,
        state_bytes: int,
        max_rows: int = 64,
        spare_cores: SpareCores | None = None,
        saturation_tokens: int | None = None,
        background_encoder: BackgroundEncoder | None = None,
    ) -> None:
        self._background_encoder = background_encoder  # while it runs, other batch work waits
        self._saturation_tokens = saturation_tokens  # past this, capacity falls to as little as half the limit
        self._spare_cores = spare_cores  # those with which the decoder's graphs were opened
        self._decoder = decoder
        self._generation = generation
        self._budget = state_bytes
        self._limit = RowLimit(max_rows)
        self._waiting: deque[Searcher] = deque()
        self._has_arrivals = False  # since the waiting jobs were put in order
        self._batches: list[Batch] = []
        self._clock = 0  # the `virtual_time` of the batch that ran last
        self._answers: list[Answer] = []
        self._streamed: dict[int, int] = {}  # by started job: how many tokens have been sent
        self._suspects: set[int] = set()  # jobs from a batch that failed, which run again alone
        self._waited = 0
        self._blocked = False  # the first waiting job does not fit until another leaves

    @property
    def capacity(self) -> int:
        limit = self._limit.rows
        if self._blocked:
            return min(self._rows + 1, limit)
        if self._saturation_tokens and self._rows:
            tokens = sum(len(each.job.source) for batch in self._batches for each in batch.searchers)
            return min(max(self._rows * self._saturation_tokens // tokens, limit // 2, 1), limit)
        return limit

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._answers or self._rows)

    @property
    def _rows(self) -> int:
        return sum(batch.rows for batch in self._batches)

    @property
    def _interactive(self) -> list[Batch]:
        return [each for each in self._batches if each.rows and not each.searchers[0].job.context.is_batch]

    def add(self, job: Job) -> None:
        if isinstance(job, AlignJob | PredictJob) or not job.source or not positions_for(job):
            self._answers.append(Failed(job.id, "invalid_request", "This model needs a source and a target length."))
        elif isinstance(job, GenerateJob) and (unknown := set(job.processors) - set(self._generation.processors)):
            self._answers.append(Failed(job.id, "invalid_request", f"This model has no processor {min(unknown)!r}."))
        else:
            self._waiting.append(searcher_for(job, self._generation))
            self._has_arrivals = True

    def cancel(self, job_id: int) -> None:
        self._waiting = deque(searcher for searcher in self._waiting if searcher.job.id != job_id)
        for batch in self._batches:
            if leaving := [searcher for searcher in batch.searchers if searcher.job.id == job_id]:
                batch.remove(leaving)
        self._forget(job_id)

    def step(self, alone: bool = False) -> Report:
        began, report = time.perf_counter(), Report(0)
        if self._spare_cores:
            self._spare_cores.idle = alone
        if self._has_arrivals and len(self._waiting) > 1:
            self._order_waiting()
        if self._should_admit():
            self._admit(report)
        if self._background_encoder and self._background_encoder.is_running and not self._interactive:
            self._background_encoder.wait_briefly()
            report.is_waiting = not (self._answers or report.started)
        elif self._rows:
            self._run(self._next_batch(), report)
        report.answers, self._answers = self._answers, []
        for answer in report.answers:
            self._forget(answer.id)
        report.capacity, report.active_rows = self.capacity, self._rows
        report.state_bytes = sum(batch.pool.nbytes for batch in self._batches)
        report.seconds = time.perf_counter() - began
        return report

    def _order_waiting(self) -> None:
        """Interactive jobs first, and within each priority the callers in turn."""
        first, self._has_arrivals = self._waiting[0], False
        classes = ([each for each in self._waiting if each.job.context.is_batch == flag] for flag in (False, True))
        self._waiting = deque(each for jobs in classes for each in fair_order(jobs, lambda each: each.job.context))
        self._blocked &= self._waiting[0] is first

    def _next_batch(self) -> Batch:
        """Batches share the time and not the steps, so a small one steps several times for each step of a large one."""
        is_encoding = self._background_encoder and self._background_encoder.is_running
        batches = self._interactive if is_encoding else [each for each in self._batches if each.rows]
        batch = min(batches, key=lambda each: each.virtual_time)
        self._clock = max(self._clock, batch.virtual_time)
        batch.virtual_time = self._clock + _STEP_OVERHEAD_ROWS + batch.rows
        return batch

    def _forget(self, job_id: int) -> None:
        self._streamed.pop(job_id, None)
        self._suspects.discard(job_id)
        if self._background_encoder:
            self._background_encoder.forget(job_id)
        self._blocked = False

    def _should_admit(self) -> bool:
        if self._blocked:
            return self._may_overtake()
        if not self._waiting:
            return False
        waiting = sum(each.job.rows for each in self._waiting)
        if not self._decoder.continuous:
            self._waited += 1
            return self._waited >= _COHORT_STEPS or waiting >= self._rows
        first = self._waiting[0]
        if self._background_encoder and self._background_encoder.holds(first.job.id):
            return not self._background_encoder.is_running
        batch = self._batch_for(self._kind(first))
        is_batch = first.job.context.is_batch
        if is_batch and any(each.rows and each.virtual_time < batch.virtual_time for each in self._batches):
            return False
        self._waited += 1
        if is_batch and (rows := sum(each.rows for each in self._interactive)):
            # Interactive rows first get as much time as the encoding will take.
            tokens = min(sum(len(each.job.source) for each in self._waiting), _MAX_ENCODE_TOKENS)
            return self._waited * (_STEP_OVERHEAD_ROWS + rows) * _ENCODED_TOKENS_PER_ROW >= max(
                tokens, len(first.job.source)
            )
        return self._waited >= _GATHER_STEPS or 8 * waiting >= batch.rows

    def _may_overtake(self) -> bool:
        """While the first job waits for its own kind to leave, put one of another kind first, if that fits now."""
        blocked = self._kind(self._waiting[0])
        if not self._decoder.continuous or not any(each.rows and each.kind == blocked for each in self._batches):
            return False
        for searcher in self._waiting:
            if (kind := self._kind(searcher)) != blocked and self._fits(self._batch_for(kind), [searcher]):
                self._waiting.remove(searcher)
                self._waiting.appendleft(searcher)
                self._blocked = False
                return True
        return False

    def _batch_for(self, kind: _Kind) -> Batch:
        joinable = (each for each in self._batches if self._decoder.continuous or not each.rows)
        if (batch := next((each for each in joinable if each.kind == kind), None)) is None:
            self._batches.append(batch := Batch(self._decoder, kind[0], kind))
        return batch

    def _admit(self, report: Report) -> None:
        """Encode the first waiting job together with those of its kind that fit beside it."""
        self._waited = 0
        first = self._waiting[0]
        kind = self._kind(first)
        batch = self._batch_for(kind)
        if not self._fits(batch, [first]) and not self._make_room(batch, first):
            self._blocked = bool(self._rows)
            if not self._blocked:
                self._waiting.popleft()
                self._answers.append(failures.over_budget(first.job.id, batch.reserved([first]), self._budget))
            return
        encoder, is_long = self._background_encoder, len(first.job.source) > _MAX_ENCODE_TOKENS
        if encoder and batch.split and is_long and first.job.context.is_batch and not encoder.holds(first.job.id):
            encoder.start(first.job, batch.split)
            return
        newcomers, longest = list[Searcher](), 0
        for searcher in self._waiting:
            if self._kind(searcher) == kind:
                longest = max(longest, len(searcher.job.source))
                if newcomers and (len(newcomers) + 1) * longest > _MAX_ENCODE_TOKENS and self._decoder.continuous:
                    break
                newcomers.append(searcher)
        while not self._fits(batch, newcomers):
            newcomers.pop()
        self._waiting = deque(searcher for searcher in self._waiting if searcher not in newcomers)
        try:
            batch.add(newcomers, encoder.take(first.job.id) if encoder else None)
        except Exception as error:
            self._recover(batch, newcomers, error)
            return
        if first.job.context.is_batch:  # its encoding counts against its batch's share of the time
            batch.virtual_time = (
                max(batch.virtual_time, self._clock)
                + sum(len(each.job.source) for each in newcomers) // _ENCODED_TOKENS_PER_ROW
            )
        report.started = [each.job.id for each in newcomers if each.job.id not in self._streamed]
        self._streamed.update(dict.fromkeys(report.started, 0))

    def _kind(self, searcher: Searcher) -> _Kind:
        """The pool width, the length class, the priority, and for a suspect its id.

        The priorities are batched apart, or a lone sentence would go at the pace of a document.
        """
        job = searcher.job
        width = max(width for width in self._decoder.widths if job.rows % width == 0)
        excess = max((len(job.source) - 1) // _SHORT_SOURCE_TOKENS, (positions_for(job) - 1) // _SHORT_TARGET_TOKENS)
        suspect = job.id if job.id in self._suspects else None
        return width, (excess.bit_length() + 1) // 2, job.context.is_batch, suspect

    def _fits(self, batch: Batch, newcomers: list[Searcher]) -> bool:
        rows = self._rows + sum(each.job.rows for each in newcomers)
        if self._limit.lowered and rows > max(self._limit.rows, newcomers[0].job.rows):
            return False
        others = sum(each.reserved() for each in self._batches if each is not batch)
        return others + batch.reserved(newcomers) <= self._budget

    def _make_room(self, batch: Batch, searcher: Searcher) -> bool:
        """Free the buffers that pools keep for later jobs, if the memory is needed."""
        self._batches = [each for each in self._batches if each.rows or each is batch]
        for each in self._batches:
            each.pool.trim()
        return self._fits(batch, [searcher])

    def _run(self, batch: Batch, report: Report) -> None:
        report.batch_size = batch.rows
        try:
            batch.step()
            done = [searcher for searcher in batch.searchers if searcher.answer]
            if done:
                batch.remove(done)
        except Exception as error:
            self._recover(batch, [], error)
            return
        self._limit.succeeded()
        answers = [searcher.answer for searcher in done if searcher.answer]
        self._answers += answers
        for searcher in batch.searchers:
            job = searcher.job
            if isinstance(job, GenerateJob) and job.stream and (new := searcher.settled()[self._streamed[job.id] :]):
                self._streamed[job.id] += len(new)
                report.streamed.append(Tokens(job.id, new))
        if any(isinstance(answer, Failed) for answer in answers):
            self._restart(batch, [])  # NaN left in a slot would spread to the next job there
        elif any(answer.id in self._suspects for answer in answers):
            self._batches.remove(batch)

    def _recover(self, batch: Batch, newcomers: list[Searcher], error: Exception) -> None:
        """Run a failed batch's jobs again: fewer at a time if memory ran out, and otherwise each alone."""
        failed = newcomers or batch.searchers
        out_of_memory = isinstance(error, OutOfMemory | MemoryError) or type(error).__name__ == "OutOfMemoryError"
        rows = self._rows + sum(each.job.rows for each in newcomers)
        log.warning("A batch of %d rows failed: %s", rows, error)
        if out_of_memory and rows > failed[0].job.rows:
            self._limit.halve(rows)
        elif len(failed) > 1:
            self._suspects.update(each.job.id for each in failed)
        elif out_of_memory:
            self._answers.append(Failed(failed.pop().job.id, "too_large", "This input does not fit in memory."))
        else:
            self._answers.append(Failed(failed.pop().job.id, "internal", f"The model failed on this input: {error}"))
        self._restart(batch, newcomers)

    def _restart(self, batch: Batch, newcomers: list[Searcher]) -> None:
        self._batches.remove(batch)
        again = [searcher_for(each.job, self._generation) for each in batch.searchers + newcomers]
        self._waiting.extendleft(reversed(again))
        self._blocked = False
