"""The result cache: a `Backend` that answers repeatable jobs from memory, and passes the rest to another."""

from collections import OrderedDict
from collections.abc import Collection, Sequence

import msgspec

from seqserve.contracts.backend import Backend, Frontend, Lease, LeaseRequest, Receiver, Snapshot, VersionSnapshot
from seqserve.contracts.frames import fingerprint
from seqserve.contracts.messages import Aligned, Answer, Generated, GenerateJob, Job, PredictJob, Scored, Tokens
from seqserve.errors import SeqserveError
from seqserve.telemetry import metrics

_ENTRY_BYTES = 256  # a key, its place in the table, and the header of its value

_decode = msgspec.msgpack.Decoder(Generated | Scored | Aligned).decode


class ResultCache:
    """A key is the tenant, the version's digest and the whole job. The results that were used longest ago make room.

    Tenants share no entry, since a quick answer would tell one what another has sent.
    """

    def __init__(self, backend: Backend, size: int) -> None:
        self._backend = backend
        self._size = size
        self._held = 0
        self._results: OrderedDict[bytes, bytes] = OrderedDict()

    def attach(self, frontend: Frontend) -> None:
        self._backend.attach(frontend)

    def snapshot(self) -> Snapshot:
        return self._backend.snapshot()

    async def lease(self, request: LeaseRequest, receiver: Receiver) -> Lease:
        lease = _CachingLease(self, receiver, request.is_seeded, request.context.tenant)
        lease.inner = await self._backend.lease(request, lease)
        return lease

    async def load(self, model: str) -> None:
        await self._backend.load(model)

    async def unload(self, model: str) -> None:
        await self._backend.unload(model)

    async def metrics(self) -> bytes:
        metrics.CACHE_BYTES.set(self._held)
        return await self._backend.metrics()

    def get(self, key: bytes) -> Generated | Scored | Aligned | None:
        if (encoded := self._results.get(key)) is None:
            return None
        self._results.move_to_end(key)
        answer: Generated | Scored | Aligned = _decode(encoded)
        return answer

    def put(self, key: bytes, answer: Generated | Scored | Aligned) -> None:
        encoded = msgspec.msgpack.encode(answer)
        if key not in self._results and len(encoded) + _ENTRY_BYTES <= self._size:
            self._results[key] = encoded
            self._held += len(encoded) + _ENTRY_BYTES
            while self._held > self._size:
                self._held -= len(self._results.popitem(last=False)[1]) + _ENTRY_BYTES


class _CachingLease:
    """A `Lease` to its caller, and the `Receiver` of the lease inside."""

    inner: Lease

    def __init__(self, cache: ResultCache, receiver: Receiver, is_seeded: bool, tenant: str) -> None:
        self._tenant = tenant.encode()
        self._cache, self._receiver, self._is_seeded = cache, receiver, is_seeded
        self._keys: dict[int, bytes] = {}  # of the jobs that are with the workers, by id

    @property
    def version(self) -> VersionSnapshot:
        return self.inner.version

    def submit(self, jobs: Sequence[Job]) -> None:
        version, missing = self.version, []
        counters, digest = metrics.of(version.model, version.version), bytes.fromhex(version.digest)
        hits = misses = 0
        for job in jobs:
            is_random = isinstance(job, GenerateJob) and job.search.do_sample and not self._is_seeded
            if is_random or isinstance(job, PredictJob):  # a tensor model may draw numbers of its own
                missing.append(job)
            elif answer := self._cache.get(key := digest + fingerprint(job) + self._tenant):
                hits += 1
                answer.id = job.id
                self._receiver.receive(answer)
            else:
                misses += 1
                self._keys[job.id] = key
                missing.append(job)
        counters.cache_hits.inc(hits)
        counters.cache_misses.inc(misses)
        self.inner.submit(missing)

    def cancel(self, job_ids: Collection[int]) -> None:
        self.inner.cancel(job_ids)

    def close(self) -> None:
        self.inner.close()

    def started(self, step_seconds: float) -> None:
        self._receiver.started(step_seconds)

    def receive(self, event: Tokens | Answer) -> None:
        if isinstance(event, Generated | Scored | Aligned) and (key := self._keys.pop(event.id, None)):
            self._cache.put(key, event)
        self._receiver.receive(event)

    def fail(self, error: SeqserveError) -> None:
        self._receiver.fail(error)
