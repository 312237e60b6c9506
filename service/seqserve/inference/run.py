"""A call's jobs on one leased version, and their answers."""

import asyncio
import itertools
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Sequence

from msgspec.structs import replace

from seqserve import errors
from seqserve.contracts.backend import Lease, VersionSnapshot
from seqserve.contracts.context import RequestContext
from seqserve.contracts.frames import fingerprint
from seqserve.contracts.messages import Answer, Failed, Generated, Job, PredictJob, Scored, Tokens
from seqserve.contracts.schema import Usage
from seqserve.errors import SeqserveError
from seqserve.telemetry.observer import CallObserver

_LONGEST_HOLD = 0.005  # seconds that one request's backlog of answers may keep the loop

_job_ids = itertools.count(os.getpid() << 40)  # apart from those of other front ends


class Signal:
    """Where a call waits, for whatever comes next."""

    def __init__(self) -> None:
        self.error: SeqserveError | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        if self.error:
            raise self.error
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def fail(self, error: SeqserveError) -> None:
        self.error = self.error or error
        self.wake()


class Run:
    """`Call.lease` makes it. It is the lease's `Receiver`."""

    version: VersionSnapshot
    context: RequestContext  # of the jobs that are submitted from now on

    def __init__(self, signal: Signal, observer: CallObserver, usage: Usage, streams: bool, merges: bool) -> None:
        """With `merges`, equal jobs reach the workers once."""
        self._signal, self._observer, self._usage = signal, observer, usage
        self._streams, self._merges = streams, merges
        self._lease: Lease | None = None
        self._has_submitted = False
        self._unanswered: dict[int, int] = {}  # each job's source length, by its id
        self._events: deque[Tokens | Answer] = deque()
        self._firsts: dict[bytes, int] = {}  # the id of the first job with each fingerprint
        self._repeats: dict[int, list[int]] = {}  # the jobs that wait for a first one's answer
        self._known: dict[int, Generated] = {}  # the first ones' answers

    def attach(self, lease: Lease) -> None:
        self._lease, self.version = lease, lease.version

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, and give each its id. Unless the request streams, the longest go first, to end together."""
        for job in jobs:
            job.id, job.context = next(_job_ids), self.context
            self._unanswered[job.id] = 0 if isinstance(job, PredictJob) else len(job.source)
        if self._merges and (self._has_submitted or len(jobs) > 1):
            jobs = [job for job in jobs if not self._repeats_another(job)]
        if len(jobs) > 1 and not self._streams:
            jobs = sorted(jobs, key=lambda job: self._unanswered[job.id], reverse=True)
        if not self._has_submitted:
            self._has_submitted = True
            self._observer.submitted()
        if self._lease and jobs:
            self._lease.submit(jobs)

    def cancel(self, job_ids: Collection[int]) -> None:
        """Nothing more comes of these jobs. It is not for a call that merges equal ones."""
        for job_id in job_ids:
            self._usage.input_tokens += self._unanswered.pop(job_id, 0)
        if self._lease:
            self._lease.cancel(job_ids)

    async def events(self) -> AsyncIterator[Tokens | Answer]:
        """Streamed tokens and answers as they come, until every job has its answer. Raises for a job that failed."""
        resumed = time.monotonic()
        while self._unanswered:
            if self._signal.error or not self._events:
                await self._signal.wait()
                resumed = time.monotonic()
                continue
            event = self._events.popleft()
            if event.id not in self._unanswered:
                continue
            if not isinstance(event, Tokens):
                self._count(event, self._unanswered.pop(event.id))
            yield event
            if self._events and time.monotonic() - resumed > _LONGEST_HOLD:
                await asyncio.sleep(0)
                resumed = time.monotonic()

    async def answers(self) -> AsyncIterator[Generated]:
        async for event in self.events():
            if isinstance(event, Generated):
                yield event

    def close(self) -> None:
        if lease := self._lease:
            self._lease = None
            lease.close()

    def started(self, step_seconds: float) -> None:
        self._observer.started(step_seconds)

    def receive(self, event: Tokens | Answer) -> None:
        if isinstance(event, Failed):
            return self.fail(errors.from_code(event.code, event.message))
        self._events.append(event)
        if self._firsts and isinstance(event, Generated):
            self._known[event.id] = event
            self._events.extend(replace(event, id=job_id) for job_id in self._repeats.pop(event.id, ()))
        return self._signal.wake()

    def fail(self, error: SeqserveError) -> None:
        self.close()
        self._signal.fail(error)

    def _repeats_another(self, job: Job) -> bool:
        if (first := self._firsts.setdefault(fingerprint(job), job.id)) == job.id:
            return False
        if answer := self._known.get(first):
            self._events.append(replace(answer, id=job.id))
        else:
            self._repeats.setdefault(first, []).append(job.id)
        return True

    def _count(self, answer: Answer, source_length: int) -> None:
        if isinstance(answer, Generated):
            self._usage.output_tokens += sum(len(each.tokens) for each in answer.hypotheses)
        if isinstance(answer, Generated | Scored):
            self._usage.input_tokens += source_length
