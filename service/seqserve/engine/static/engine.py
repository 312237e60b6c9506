"""Continuous batching in pools of fixed shapes, which are made on first use within one budget of memory."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from seqserve.admission.fair_queue import FairQueue
from seqserve.contracts.messages import Answer, Failed, Job, Report, Search, Tokens
from seqserve.engine import failures
from seqserve.engine.limit import RowLimit
from seqserve.engine.sizes import bucket_size
from seqserve.engine.static import jobs
from seqserve.engine.static.encoder import Encoder
from seqserve.engine.static.jobs import Demand, JobProgress, Part
from seqserve.engine.static.model import SlotKind, StaticModel
from seqserve.engine.static.pool import StaticPool
from seqserve.errors import InvalidRequest, Overloaded, SeqserveError, TooLarge
from seqserve.runtimes import brief
from seqserve.runtimes.graph import OutOfMemory

_POOL_SHARE = 2 / 3  # of the memory that busy pools leave; the rest is for jobs of other kinds
_MIN_SLOTS = 16
_INTERACTIVE_SLOTS = 8  # that batch jobs leave free in a pool, or a sixteenth of a small one
_GRAPH_POOL_BYTES = 64 << 20  # at any size: a workspace for cuBLAS, and the unused ends of torch's segments
_SMALL_BATCH_SLOTS = 16  # up to here each step's results are read, for the sake of latency

log = logging.getLogger(__name__)


class Sizes(NamedTuple):
    rows: int  # in a pool
    slots: int
    encoder_tokens: int  # in a pass, and about as many are admitted between two steps
    burst: int  # steps between two copies of a large batch's results


GPU_SIZES, CPU_SIZES = Sizes(2048, 1024, 16384, 4), Sizes(64, 64, 512, 1)


class StaticEngine:
    def __init__(
        self, model: StaticModel, state_bytes: int, sizes: Sizes = CPU_SIZES, searches: Sequence[Search] = ()
    ) -> None:
        """`searches` are those of most jobs, the commonest first. Without any, it is greedy search."""
        self._model, self._sizes = model, sizes
        is_recorded = model.recorder.on and model.recorder.on_cuda
        activations = model.activation_bytes() if is_recorded else 0  # a recording keeps them between its passes
        token_bytes = 2 * model.caches * model.inner * model.dtype.itemsize + activations
        self._encoder = Encoder(model, min(sizes.encoder_tokens, state_bytes // 8 // token_bytes))
        self._overhead = min(_GRAPH_POOL_BYTES, state_bytes // 4) if is_recorded else 0  # of the encoder, and each pool
        encoding = self._encoder.nbytes + self._encoder.tokens * activations + self._overhead
        self._budget = max(state_bytes - encoding, 0)
        self.default_demands = list(dict.fromkeys(jobs.demand(each, model) for each in searches or [Search()]))
        self._pinned: set[SlotKind] = set()  # whose pools stay as they are, if any other fits beside them
        self._limit = RowLimit(sizes.rows)
        self._jobs: dict[int, JobProgress] = {}
        self._waiting: dict[SlotKind, FairQueue[Part]] = {}  # the kind that has waited longest is first
        self._pools: list[StaticPool] = []  # the one used longest ago is first
        self._open: dict[SlotKind, StaticPool] = {}  # those that take jobs; a replaced one only drains
        self._answers: list[Answer] = []

    @property
    def capacity(self) -> int:
        """One and a half times the rows that it can run, since the job after a finished one arrives steps later."""
        kind = self.default_demands[0].kind
        default_rows = max(self._size(kind, self._sizes.slots, self._budget), 1) * kind.width
        return 3 * max(default_rows, sum(pool.size * pool.kind.width for pool in self._pools if pool.parts)) // 2

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._answers)

    def warm(self) -> None:
        """Record what jobs with the default options need, in pools of full size. All else is recorded on first use."""
        while self._model.recorder.on:
            try:
                with self._model.recorder.plain_errors(), self.pinning_default_pools():
                    for kind, extras in self.default_demands:
                        if pool := self._pool_for(kind, self._sizes.slots):
                            self._encoder.record(kind.source, pool.size)
                            pool.record(extras)
                return
            except OutOfMemory:
                if self._limit.rows <= self.default_demands[0].kind.width:
                    raise
            self._limit.halve(self._limit.rows)
            self._discard(list(self._pools))

    @contextmanager
    def pinning_default_pools(self) -> Iterator[None]:
        """Keep the default pools from being resized or evicted, so that the pools checked are those that serve."""
        self._pinned = {each.kind for each in self.default_demands}
        try:
            yield
        finally:
            self._pinned = set()

    def add(self, job: Job, like: Demand | None = None) -> None:
        """`like` puts it in the pool and the recordings of a job that needs at least as much."""
        try:
            progress = jobs.plan(job, self._model)
        except InvalidRequest as error:
            self._answers.append(Failed(job.id, error.code, str(error)))
            return
        if like:
            progress.kind, progress.extras = like.kind, max(like.extras, progress.extras)
        if (needed := self._bytes(progress.kind, 1)) > self._budget:
            self._answers.append(failures.over_budget(job.id, needed, self._budget))
            return
        self._jobs[job.id] = progress
        waiting = self._waiting.setdefault(progress.kind, FairQueue())
        for part in progress.parts:
            waiting.add(part, job.context)

    def cancel(self, job_id: int) -> None:
        if progress := self._jobs.pop(job_id, None):
            for pool in self._pools:
                pool.drop([part.slot for part in progress.parts if pool.parts.get(part.slot) is part])
            if waiting := self._waiting.get(progress.kind):
                for part in progress.parts:
                    waiting.remove(part)
            progress.parts = []

    def step(self, alone: bool = False) -> Report:
        """Queue work for every pool, and only then read the results of the step before."""
        began, report = time.perf_counter(), Report(0)
        self._admit(report)
        for pool in [pool for pool in self._pools if pool.parts]:
            report.batch_size += len(pool.parts) * pool.kind.width
            with self._guard(pool.kind):
                pool.queue(self._sizes.burst if len(pool.parts) > _SMALL_BATCH_SLOTS else 1)
        for pool in list(self._pools):
            with self._guard(pool.kind):
                self._collect(pool, report)
        self._discard([pool for pool in self._pools if not pool.parts and self._open.get(pool.kind) is not pool])
        self._limit.succeeded()
        report.answers, self._answers = self._answers, []
        report.capacity, report.backlog = self.capacity, max(report.backlog, 4 * self._encoder.tokens)
        report.active_rows = sum(len(pool.parts) * pool.kind.width for pool in self._pools)
        report.state_bytes = self._encoder.nbytes + sum(pool.nbytes for pool in self._pools)
        report.seconds = time.perf_counter() - began
        return report

    def _collect(self, pool: StaticPool, report: Report) -> None:
        for event in pool.collect():
            if isinstance(event, Tokens):
                report.streamed.append(event)
            else:
                self._answer(event)

    def _answer(self, answer: Answer) -> None:
        self.cancel(answer.id)
        self._answers.append(answer)

    def _admit(self, report: Report) -> None:
        for kind, waiting in list(self._waiting.items()):
            if not waiting:
                del self._waiting[kind]
                continue
            with self._guard(kind):
                pool = self._pool_for(kind, len(waiting))
                if not pool:
                    return  # later kinds get no jobs either, so that their pools drain and make room
                self._fill(pool, waiting, report)
                self._waiting[kind] = self._waiting.pop(kind)

    def _fill(self, pool: StaticPool, waiting: FairQueue[Part], report: Report) -> None:
        """Batch jobs leave a few slots free. Beside a large batch they also wait for more, to share an encoder pass."""
        shared = pool.free - min(_INTERACTIVE_SLOTS, pool.size // 16)
        if shared < len(waiting) and 8 * pool.free < len(pool.parts):
            shared = 0
        parts, tokens = list[Part](), 0
        while waiting and len(parts) < pool.free and tokens < self._encoder.tokens:
            if not (part := waiting.peek() if len(parts) < shared else next(waiting.heads(), None)):
                break
            waiting.charge(part, 1)
            waiting.remove(part)
            parts.append(part)
            tokens += self._encoder.padded(len((progress := part.progress).job.source))
            if not progress.started:
                progress.started = True
                report.started.append(progress.job.id)
        if parts:
            self._pools.append(self._pools.pop(self._pools.index(pool)))
            pool.admit(parts, self._encoder)

    def _pool_for(self, kind: SlotKind, waiting: int) -> StaticPool | None:
        """A pool that is too small for its jobs is replaced, if one of twice the size fits. None where none fits."""
        pool = self._open.get(kind)
        if pool and (pool.free >= waiting or kind in self._pinned):
            return pool
        room = self._budget - sum(each.nbytes for each in self._pools if each.parts)
        pinned = sum(each.nbytes for each in self._pools if not each.parts and each.kind in self._pinned)
        if room - pinned >= self._bytes(kind, 1):
            room -= pinned
        size = self._size(kind, bucket_size(max(2 * (waiting + len(pool.parts if pool else ())), _MIN_SLOTS)), room)
        if size < (2 * pool.size if pool else 1):
            return pool
        self._open.pop(kind, None)
        excess = self._bytes(kind, size) + sum(each.nbytes for each in self._pools) - self._budget
        self._discard(self._unneeded(kind, excess))
        self._open[kind] = StaticPool(self._model, kind, size, self._bytes(kind, size))
        self._pools.append(self._open[kind])
        return self._open[kind]

    def _bytes(self, kind: SlotKind, size: int) -> int:
        return self._overhead + size * self._model.slot_bytes(kind)

    def _size(self, kind: SlotKind, wanted: int, room: int) -> int:
        slot_bytes, room = self._model.slot_bytes(kind), max(room - self._overhead, 0)
        fitting = max(int(_POOL_SHARE * room) // slot_bytes, min(room // slot_bytes, 1))
        most = min(self._sizes.slots, max(self._limit.rows // kind.width, 1), self._model.max_slots(kind))
        return min(wanted, fitting, most)

    def _unneeded(self, kind: SlotKind, excess: int) -> list[StaticPool]:
        """The idle pools of this kind, and enough other idle ones to free `excess` bytes, the default ones last."""
        found, defaults = [], {each.kind for each in self.default_demands}
        idle = (each for each in self._pools if not each.parts)
        for pool in sorted(idle, key=lambda each: (each.kind != kind, each.kind in defaults)):
            if excess > 0 or pool.kind == kind:
                found.append(pool)
                excess -= pool.nbytes
        return found

    def _discard(self, pools: list[StaticPool]) -> None:
        for pool in pools:
            self._pools.remove(pool)
            if self._open.get(pool.kind) is pool:
                del self._open[pool.kind]
            pool.close()
        if pools:
            self._model.recorder.release()
            self._model.step.collect()

    @contextmanager
    def _guard(self, kind: SlotKind) -> Iterator[None]:
        """After a failure, the kind's pools are dropped. Their jobs run again in smaller ones if memory ran out."""
        try:
            with self._model.recorder.plain_errors():
                yield
            return
        except (OutOfMemory, MemoryError):
            fault = None
        except Exception as error:
            fault = brief(error)
        pools = [pool for pool in self._pools if pool.kind == kind]
        parts = [part for pool in pools for part in pool.parts.values()]
        rows = max((pool.size * kind.width for pool in pools), default=self._limit.rows)
        idle = [pool for pool in self._pools if not pool.parts and pool.kind != kind]
        log.warning("A pool of %d rows failed: %s", rows, fault or "the device's memory ran out.")
        self._discard(pools + idle)
        self._model.recorder.release()  # also what a pool took before it failed to be made
        waiting = self._waiting.setdefault(kind, FairQueue())
        if fault is None and (idle or rows > kind.width):
            self._limit.halve(rows)
            for part in reversed(parts):
                waiting.add(part, part.progress.job.context, first=True)
            return
        refusal: SeqserveError = TooLarge("This input does not fit in memory.")
        if fault:
            refusal = SeqserveError(f"The model failed: {fault}")
        elif self._pools:
            refusal = Overloaded("Other requests have taken the device's memory; try again in a moment.")
        for progress in dict.fromkeys(part.progress for part in parts or waiting if part.progress.parts):
            self._answer(Failed(progress.job.id, refusal.code, str(refusal)))
