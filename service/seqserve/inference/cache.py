"""The result cache: a `Backend` that answers repeatable jobs from memory, and passes the rest to another."""

from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from seqserve.contracts.backend import Backend, Frontend, Lease, LeaseRequest, Receiver, Snapshot, VersionSnapshot
from seqserve.inference.memo import Repeatable, memo_lease
from seqserve.telemetry import metrics

_ENTRY_BYTES = 256  # a key, its place in the table, and the header of its value

_decode = msgspec.msgpack.Decoder(Repeatable).decode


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
        return await memo_lease(self._backend, request, receiver, _TenantMemo(self, request.context.tenant))

    async def load(self, model: str) -> None:
        await self._backend.load(model)

    async def unload(self, model: str) -> None:
        await self._backend.unload(model)

    async def metrics(self) -> bytes:
        metrics.CACHE_BYTES.set(self._held)
        return await self._backend.metrics()

    def get(self, key: bytes) -> Repeatable | None:
        if (encoded := self._results.get(key)) is None:
            return None
        self._results.move_to_end(key)
        answer: Repeatable = _decode(encoded)
        return answer

    def put(self, key: bytes, answer: Repeatable) -> None:
        encoded = msgspec.msgpack.encode(answer)
        if key not in self._results and len(encoded) + _ENTRY_BYTES <= self._size:
            self._results[key] = encoded
            self._held += len(encoded) + _ENTRY_BYTES
            while self._held > self._size:
                self._held -= len(self._results.popitem(last=False)[1]) + _ENTRY_BYTES


class _TenantMemo:
    def __init__(self, cache: ResultCache, tenant: str) -> None:
        self._cache, self._tenant = cache, tenant.encode()

    def get(self, keys: Sequence[bytes], version: VersionSnapshot) -> list[Repeatable | None]:
        answers = [self._cache.get(key + self._tenant) for key in keys]
        counters, misses = metrics.of(version.model, version.version), answers.count(None)
        counters.cache_hits.inc(len(answers) - misses)
        counters.cache_misses.inc(misses)
        return answers

    def put(self, key: bytes, answer: Repeatable) -> None:
        self._cache.put(key + self._tenant, answer)
