"""A model of the store, and what has become of its versions."""

import time
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from seqserve.contracts.backend import ModelSnapshot, VersionSnapshot
from seqserve.contracts.messages import Loaded
from seqserve.contracts.schema import LoadState
from seqserve.scheduler.waiters import Waiters
from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor import plan
from seqserve.supervisor.session import Session


@dataclass(frozen=True)
class Failure:
    digest: str
    reason: str
    retry_at: float  # infinite where only a change of its files can help


@dataclass(frozen=True)
class Experience:
    """What loading a version has shown, for the next time."""

    digest: str
    loaded: Loaded
    worker_bytes: int


@dataclass(eq=False)
class Entry:
    stored: StoredModel
    required: bool  # by `--require all`: it was there at start-up, or has served
    on_demand: bool = False
    sessions: dict[int, Session] = field(default_factory=dict)  # those that take requests
    failures: dict[int, Failure] = field(default_factory=dict)
    experiences: dict[int, Experience] = field(default_factory=dict)
    pending: list[int] = field(default_factory=list)  # wanted, and not in memory as the store has them
    loading: int | None = None
    unloaded: bool = False
    shares: dict[int, float] = field(default_factory=dict)  # of the requests that name no version
    demand: Counter[int] = field(default_factory=Counter)  # requests that wait for a version to load
    waiters: Waiters = field(default_factory=Waiters)  # the same requests

    def plan(self) -> plan.Plan:
        now = time.monotonic()
        running = {number: session.version.digest for number, session in self.sessions.items()}
        failed = {number: failure.digest for number, failure in self.failures.items() if now < failure.retry_at}
        return plan.Plan() if self.unloaded else plan.plan(self.stored, running, failed)

    @property
    def serving(self) -> set[int]:
        """The versions that take requests, at once or after loading."""
        return {*self.sessions, *(self.pending if self.on_demand else ())}

    def experience(self, version: StoredVersion) -> Experience | None:
        known = self.experiences.get(version.number)
        return known if known and known.digest == version.digest else None

    def snapshot(self) -> ModelSnapshot:
        stored = self.stored
        versions = {str(number): self._version(number) for number in sorted({*stored.versions, *self.sessions})}
        nearest = self.pending or stored.candidates or sorted(stored.versions, reverse=True)
        by_share = sorted(self.shares, key=lambda number: (self.shares[number], number), reverse=True)
        default = next(map(str, by_share or nearest), None)
        warnings = list(stored.warnings)
        for number, share in stored.config.traffic.items():
            if share and self.shares and (version := versions.get(str(number))) and version.state == "failed":
                warnings.append(f"Version {number} has failed, so the others take its traffic. {version.error}")
        return ModelSnapshot(stored.name, versions, default, stored.error, warnings, self.unloaded)

    def describe(self, version: StoredVersion, state: LoadState) -> VersionSnapshot:
        """A version as the store has it."""
        known = self.experience(version)
        return VersionSnapshot(
            self.stored.name,
            str(version.number),
            state,
            digest=version.digest,
            folder=str(version.folder),
            config=self.stored.config.model_dump(mode="json") | {"load": "on_demand" if self.on_demand else "eager"},
            manifest=version.manifest,
            loaded=known.loaded if known else None,
        )

    def _version(self, number: int) -> VersionSnapshot:
        stored, failure = self.stored.versions.get(number), self.failures.get(number)
        error = self.stored.error or (
            failure.reason if failure and stored and failure.digest == stored.digest else None
        )
        traffic = self.shares.get(number, 0.0)
        if session := self.sessions.get(number):
            warnings = [session.shortfall] if session.shortfall else []
            return replace(session.snapshot, error=error, traffic=traffic, warnings=warnings)
        assert stored
        if self.on_demand and number in self.pending:
            return replace(self.describe(stored, "loading" if number == self.loading else "idle"), traffic=traffic)
        if error and not self.unloaded and (self.stored.error or number in self.stored.candidates):
            return replace(self.describe(stored, "failed"), error=error)
        return self.describe(stored, "loading" if number in self.pending else "unloaded")
