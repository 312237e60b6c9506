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

    def get(self, keys: Sequence[bytes], version: VersionSnapshot) -> list[Repeatable | None]: ...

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
        digest = bytes.fromhex(self.version.digest)
        keys = {job.id: digest + fingerprint(job) for job in jobs if self._is_repeatable(job)}
        for id, answer in zip(keys, self._memo.get(list(keys.values()), self.version), strict=True):
            if answer:
                answer.id = id
                self._receiver.receive(answer)
            else:
                self._keys[id] = keys[id]
        self.inner.submit([job for job in jobs if job.id not in keys or job.id in self._keys])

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

    def _is_repeatable(self, job: Job) -> bool:
        is_random = isinstance(job, GenerateJob) and job.search.do_sample and not self._is_seeded
        return not is_random and not isinstance(job, PredictJob)  # a tensor model may draw numbers of its own
