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

_MAX_HOLD_S = 0.005  # for which one request's backlog of answers may keep the loop

_job_ids = itertools.count(os.getpid() << 40)  # apart from those of other front ends


class Signal:
    """Where a call waits, for whatever comes next."""

    error: SeqserveError | None = None
    _waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        if self.error:
            raise self.error
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def fail(self, error: SeqserveError) -> None:
        self.error = self.error or error
        self.wake()


class TokenCounts:
    input = output = 0

    def usage(self) -> Usage:
        return Usage(input_tokens=self.input, output_tokens=self.output)


class Run:
    """`Call.lease` makes it. It is the lease's `Receiver`."""

    version: VersionSnapshot
    _lease: Lease | None = None
    _has_submitted = False

    def __init__(
        self,
        signal: Signal,
        observer: CallObserver,
        tokens: TokenCounts,
        context: RequestContext,
        streams: bool,
        merges: bool,
    ) -> None:
        """With `merges`, equal jobs reach the workers once."""
        self.context = context  # of the jobs that are submitted from now on
        self._signal, self._observer, self._tokens = signal, observer, tokens
        self._streams, self._merges = streams, merges
        self._unanswered: dict[int, int] = {}  # each job's source length, by its id
        self._streamed: dict[int, int] = {}  # how many tokens each job has sent, by its id
        self._events: deque[Tokens | Answer] = deque()
        self._resumed = 0.0  # when its task last let others run
        self._firsts: dict[bytes, int] = {}  # the id of the first job with each fingerprint
        self._repeats: dict[int, list[int]] = {}  # the jobs that wait for a first one's answer
        self._known: dict[int, Generated] = {}  # the first ones' answers

    @property
    def is_waiting(self) -> bool:
        """Whether a job has yet to be answered."""
        return bool(self._unanswered)

    @property
    def has_events(self) -> bool:
        """Whether something has come that `next_event` has yet to give."""
        return bool(self._events)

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
            self._tokens.input += self._unanswered.pop(job_id, 0)
        if self._lease:
            self._lease.cancel(job_ids)

    async def next_event(self) -> Tokens | Answer:
        """The next streamed tokens or answer, while it `is_waiting`. Raises for a job that failed."""
        while True:
            if self._signal.error or not self._events:
                await self._signal.wait()
                self._resumed = time.monotonic()
            elif len(self._events) > 1 and time.monotonic() - self._resumed > _MAX_HOLD_S:
                await asyncio.sleep(0)
                self._resumed = time.monotonic()
            elif (event := self._events.popleft()).id in self._unanswered:
                if isinstance(event, Tokens):
                    self._streamed[event.id] = self._streamed.get(event.id, 0) + len(event.tokens)
                else:
                    self._count(event, self._unanswered.pop(event.id))
                return event

    async def events(self) -> AsyncIterator[Tokens | Answer]:
        """Until every job has its answer."""
        while self._unanswered:
            yield await self.next_event()

    async def answers(self) -> AsyncIterator[Generated]:
        while self._unanswered:
            if isinstance(event := await self.next_event(), Generated):
                yield event

    def close(self) -> None:
        if lease := self._lease:
            self._lease = None
            lease.close()
            for job_id, count in self._streamed.items():  # or a caller who leaves before the end would have them free
                if job_id in self._unanswered:
                    self._tokens.input += self._unanswered[job_id]
                    self._tokens.output += count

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
            self._tokens.output += sum(len(each.tokens) for each in answer.hypotheses)
        if isinstance(answer, (Generated, Scored)):
            self._tokens.input += source_length
