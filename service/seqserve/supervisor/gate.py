"""The gate: where a model has examples, a version takes traffic only once it has been scored, and is not worse."""

import asyncio
import hashlib
import math
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from importlib import metadata
from pathlib import Path

from msgspec.structs import replace

from seqserve.contracts.backend import Backend, Frontend, Lease, LeaseRequest, ModelSnapshot, Receiver, Snapshot
from seqserve.contracts.evaluation import Evaluation
from seqserve.contracts.settings import Settings
from seqserve.errors import SeqserveError, Unavailable
from seqserve.store.registry import StoredExamples, StoredVersion
from seqserve.supervisor import scores, verdict
from seqserve.supervisor.checksums import Checksums
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.session import Session
from seqserve.telemetry import logs

# Examples are users' data, so what runs them stands above `Backend`. It is given one that has only that version.
Judge = Callable[[Settings, Backend, Path], Awaitable[Evaluation]]


class Gate:
    def __init__(self, settings: Settings, judge: Judge, checksums: Checksums) -> None:
        self._settings, self._judge, self._checksums = settings, judge, checksums
        self._folder = settings.data_folder / scores.FOLDER_NAME

    def review(self, entry: Entry) -> None:
        """Set what the entry says of scores: `evaluations`, `unscored`, `held` and `barred`."""
        stored, examples = entry.stored, entry.stored.examples
        entry.unscored = []
        if stored.error or entry.unloaded:
            return
        if examples is None:
            entry.evaluations, entry.scored, entry.held, entry.barred = {}, {}, {}, set()
            return
        keys = {number: self._key(version, examples) for number, version in stored.versions.items()}
        found = {key: entry.scored.get(key) or scores.read(self._folder, key, Evaluation) for key in keys.values()}
        known = {key: evaluation for key, evaluation in found.items() if evaluation}
        entry.scored, entry.evaluations = known, {number: known[key] for number, key in keys.items() if key in known}
        if stored.is_pinned:  # its versions are scored only for the record, once they serve
            entry.held, entry.barred = {}, set()
            lacking = (number for number in stored.candidates if number not in entry.evaluations)
            entry.unscored = [each for each in lacking if entry.current(each) and not _is_waiting(entry, each)]
        else:
            self._decide(entry)

    async def score(self, entry: Entry, session: Session) -> None:
        """Raises Unavailable."""
        if (examples := entry.stored.examples) is None:
            return
        began, key = time.monotonic(), self._key(session.version, examples)
        try:
            evaluation = await self._judge(self._settings, _OneSession(session), examples.path)
        except SeqserveError as error:
            raise Unavailable(f"It could not be scored on its examples: {error}") from error
        entry.scored[key] = evaluation
        entry.failures.pop(session.version.number, None)
        if evaluation.fault:
            logs.log("error", "version not scored", **session.labels, reason=evaluation.fault)
            return
        facts = {"evaluation": evaluation.scores, "unanswered": evaluation.unanswered}
        logs.log("info", "version scored", **session.labels, **facts, seconds=round(time.monotonic() - began, 2))
        await asyncio.to_thread(self._checksums.save, session.version)
        await asyncio.to_thread(scores.write, self._folder, key, evaluation)

    def _decide(self, entry: Entry) -> None:
        """A version is decided once it and all below it have scores. Until then, it keeps the standing that it has."""
        stored, decided, undecided = entry.stored, dict[int, Evaluation](), set[int]()
        for number in sorted(number for number in stored.candidates if not _is_broken(entry, number)):
            if undecided or number not in entry.evaluations:
                undecided.add(number)
            else:
                decided[number] = entry.evaluations[number]
        lacking = sorted(undecided - entry.evaluations.keys())
        entry.unscored = [number for number in lacking if not _is_waiting(entry, number)]
        held = verdict.held_back(decided, stored.config.gate.max_drop)
        serving = entry.sessions.keys() - entry.barred
        if all(each.fault for each in decided.values()):  # the examples are probably at fault, so nothing changes
            held = {number: reason for number, reason in held.items() if number not in serving}
        held |= {number: reason for number, reason in entry.held.items() if number in undecided}
        for number in sorted(held.keys() - entry.held.keys()):
            logs.log("warning", "version held back", model=stored.name, version=str(number), reason=held[number])
        # With nothing to serve in their place, requests wait for the scores, which come before any load.
        is_starting = entry.unscored and not serving and decided.keys() <= held.keys()
        entry.held, entry.barred = held, {*held, *(() if is_starting else undecided - serving)}

    @cached_property
    def _release(self) -> str:
        return metadata.version("seqserve")

    def _key(self, version: StoredVersion, examples: StoredExamples) -> str:
        return hashlib.sha256(ascii((version.digest, examples.digest, self._release)).encode()).hexdigest()


def _is_broken(entry: Entry, number: int) -> bool:
    failure = entry.failure(number)
    return bool(entry.stored.versions[number].error or (failure and failure.retry_at == math.inf))


def _is_waiting(entry: Entry, number: int) -> bool:
    """Whether it has failed, and may not be tried again yet."""
    failure = entry.failure(number)
    return bool(failure and time.monotonic() < failure.retry_at)


class _OneSession:
    """A `Backend` for a version that no request can reach yet."""

    def __init__(self, session: Session) -> None:
        self._session, version = session, session.snapshot
        model = ModelSnapshot(version.model, {version.version: version}, version.version)
        self._snapshot = Snapshot({model.name: model}, ready=True)

    def attach(self, frontend: Frontend) -> None:
        pass

    def snapshot(self) -> Snapshot:
        return self._snapshot

    async def lease(self, request: LeaseRequest, receiver: Receiver) -> Lease:
        return self._session.queue.enter(replace(request, is_admitted=True), self._session.snapshot, receiver)

    async def load(self, model: str) -> None:
        pass

    async def unload(self, model: str) -> None:
        pass

    async def metrics(self) -> bytes:
        return b""
