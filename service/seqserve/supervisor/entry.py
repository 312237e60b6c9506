"""A model of the store, and what has become of its versions."""

import time
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from seqserve.contracts.backend import ModelSnapshot, VersionSnapshot
from seqserve.contracts.evaluation import Evaluation
from seqserve.contracts.messages import Loaded
from seqserve.contracts.schema import LoadState
from seqserve.scheduler.waiters import Waiters
from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor import plan
from seqserve.supervisor.session import Session


@dataclass(frozen=True)
class Failure:
    digest: str
    touched: int  # as the version had it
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
    scored: dict[str, Evaluation] = field(default_factory=dict)  # by a key of the version and the examples
    evaluations: dict[int, Evaluation] = field(default_factory=dict)  # of the versions as the store has them
    unscored: list[int] = field(default_factory=list)  # to be scored, in this order, before any load
    held: dict[int, str] = field(default_factory=dict)  # held back by the gate, each with the reason
    barred: set[int] = field(default_factory=set)  # held back or undecided: only for requests that name them

    def plan(self) -> plan.Plan:
        now = time.monotonic()
        running = {number: session.version.digest for number, session in self.sessions.items()}
        failed = {number: failure.digest for number, failure in self.failures.items() if now < failure.retry_at}
        return plan.Plan() if self.unloaded else plan.plan(self.stored, running, failed, self.barred)

    @property
    def serving(self) -> set[int]:
        """The versions that take requests, at once or after loading."""
        return {*self.sessions, *filter(self.is_lazy, self.pending)}

    def is_lazy(self, number: int) -> bool:
        """Whether the version loads only for a request."""
        return self.on_demand or number in self.barred

    def current(self, number: int) -> Session | None:
        """The version's session, if it runs as the store has it."""
        session, stored = self.sessions.get(number), self.stored.versions.get(number)
        return session if session and stored and session.version.digest == stored.digest else None

    def failure(self, number: int) -> Failure | None:
        """Of the version as the store has it."""
        failure, stored = self.failures.get(number), self.stored.versions.get(number)
        return failure if failure and stored and failure.digest == stored.digest else None

    def standing_failures(self, stored: StoredModel) -> dict[int, Failure]:
        """Without those whose files have been touched since: new permissions, or a copy that has ended, may help."""
        versions = stored.versions
        return {n: each for n, each in self.failures.items() if n in versions and versions[n].touched <= each.touched}

    def experience(self, version: StoredVersion) -> Experience | None:
        known = self.experiences.get(version.number)
        return known if known and known.digest == version.digest else None

    def snapshot(self) -> ModelSnapshot:
        stored = self.stored
        versions = {str(number): self._judged(number) for number in sorted({*stored.versions, *self.sessions})}
        by_preference = [*self.pending, *(stored.candidates or sorted(stored.versions, reverse=True))]
        nearest = [number for number in by_preference if number not in self.barred]
        by_share = sorted(self.shares, key=lambda number: (self.shares[number], number), reverse=True)
        default = next(map(str, by_share or nearest), None)
        warnings = list(stored.warnings)
        for number, share in stored.config.traffic.items():
            if share and self.shares and (version := versions.get(str(number))) and version.state == "failed":
                warnings.append(f"Version {number} has failed, so the others take its traffic. {version.error}")
        warnings += [each.held_back for each in versions.values() if each.held_back]
        if faults := [each.fault for number, each in self.evaluations.items() if each.fault and number in self.shares]:
            warnings.append(f"It serves without a score. {faults[0]}")
        error = stored.error
        if not default and self.barred:
            failures = [failure.reason for failure in map(self.failure, sorted(self.barred)) if failure]
            error = error or next(iter([*failures, *reversed(self.held.values())]), None)
        return ModelSnapshot(stored.name, versions, default, error, warnings, self.unloaded)

    def describe(self, version: StoredVersion, state: LoadState) -> VersionSnapshot:
        """A version as the store has it."""
        known, load = self.experience(version), "on_demand" if self.is_lazy(version.number) else "eager"
        return VersionSnapshot(
            self.stored.name,
            str(version.number),
            state,
            digest=version.digest,
            folder=str(version.folder),
            config=self.stored.config.model_dump(mode="json") | {"load": load},
            manifest=version.manifest,
            loaded=known.loaded if known else None,
            arrived=self.stored.arrived,
        )

    def _judged(self, number: int) -> VersionSnapshot:
        version, evaluation = self._version(number), self.evaluations.get(number)
        held_back = self.held.get(number) if version.state != "unloaded" else None
        return replace(version, evaluation=evaluation.scores if evaluation else {}, held_back=held_back)

    def _version(self, number: int) -> VersionSnapshot:
        stored, failure = self.stored.versions.get(number), self.failure(number)
        error = self.stored.error or (failure.reason if failure else None)
        traffic = self.shares.get(number, 0.0)
        if session := self.sessions.get(number):
            warnings = [session.shortfall] if session.shortfall else []
            return replace(session.snapshot, error=error, traffic=traffic, warnings=warnings)
        assert stored
        if self.is_lazy(number) and number in self.pending:
            return replace(self.describe(stored, "loading" if number == self.loading else "idle"), traffic=traffic)
        if error and not self.unloaded and (self.stored.error or number in self.stored.candidates):
            return replace(self.describe(stored, "failed"), error=error)
        return self.describe(stored, "loading" if number in self.pending else "unloaded")
