"""A lease that answers repeatable jobs from what is known already, and passes the rest to the workers."""

from collections.abc import Collection, Sequence
from typing import Protocol

from seqserve.contracts.backend import Backend, Lease, LeaseRequest, Receiver, VersionSnapshot
from seqserve.contracts.frames import fingerprint
from seqserve.contracts.messages import Aligned, Answer, Generated, GenerateJob, Job, PredictJob, Scored, Tokens
from seqserve.errors import SeqserveError

Repeatable = Generated | Scored | Aligned


class Memo(Protocol):
    """A key stands for a version's digest and a whole job. The caller may change an answer, so each is a copy."""

    def get(self, key: bytes, version: VersionSnapshot) -> Repeatable | None: ...

    def put(self, key: bytes, answer: Repeatable) -> None: ...


async def memo_lease(backend: Backend, request: LeaseRequest, receiver: Receiver, memo: Memo) -> Lease:
    outer = _MemoLease(memo, receiver, request.is_seeded)
    outer.inner = await backend.lease(request, outer)
    return outer


class _MemoLease:
    """A `Lease` to its caller, and the `Receiver` of the lease inside."""

    inner: Lease

    def __init__(self, memo: Memo, receiver: Receiver, is_seeded: bool) -> None:
        self._memo, self._receiver, self._is_seeded = memo, receiver, is_seeded
        self._keys: dict[int, bytes] = {}  # of the jobs that are with the workers, by id

    @property
    def version(self) -> VersionSnapshot:
        return self.inner.version

    def submit(self, jobs: Sequence[Job]) -> None:
        version, missing = self.version, []
        digest = bytes.fromhex(version.digest)
        for job in jobs:
            is_random = isinstance(job, GenerateJob) and job.search.do_sample and not self._is_seeded
            if is_random or isinstance(job, PredictJob):  # a tensor model may draw numbers of its own
                missing.append(job)
            elif answer := self._memo.get(key := digest + fingerprint(job), version):
                answer.id = job.id
                self._receiver.receive(answer)
            else:
                self._keys[job.id] = key
                missing.append(job)
        self.inner.submit(missing)

    def cancel(self, job_ids: Collection[int]) -> None:
        self.inner.cancel(job_ids)

    def close(self) -> None:
        self.inner.close()

    def started(self, step_seconds: float) -> None:
        self._receiver.started(step_seconds)

    def receive(self, event: Tokens | Answer) -> None:
        if isinstance(event, Repeatable) and (key := self._keys.pop(event.id, None)):
            self._memo.put(key, event)
        self._receiver.receive(event)

    def fail(self, error: SeqserveError) -> None:
        self._receiver.fail(error)
