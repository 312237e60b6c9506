"""Which version serves a request, and how each model is described."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import asdict

from seqserve.contracts.schema import LanguagePairs, ModelInfo, TensorInfo, VersionInfo
from seqserve.errors import InvalidRequest, NotFound, Unavailable
from seqserve.inference.model import GeneratingModel, Model
from seqserve.store.registry import StoredModel
from seqserve.supervisor.session import Session
from seqserve.telemetry.metrics import Gauges

M = TypeVar("M", bound=Model)

_MOST_LISTED = 20


@dataclass(frozen=True)
class Failure:
    stamp: int
    reason: str
    retry_at: float  # infinite where only a change of its files can help


@dataclass(eq=False)
class Entry:
    """A model of the store, and what has become of its versions."""

    stored: StoredModel
    required: bool  # by `--require all`: it was there at start-up, or has served
    sessions: dict[int, Session] = field(default_factory=dict)  # those that take requests
    failures: dict[int, Failure] = field(default_factory=dict)
    loading: int | None = None
    unloaded: bool = False

    def version(self, number: int) -> VersionInfo:
        stored, failure = self.stored.versions.get(number), self.failures.get(number)
        error = failure.reason if failure and stored and failure.stamp == stored.stamp else None
        if number in self.sessions:
            return VersionInfo(version=str(number), state="ready", error=self.stored.error or error)
        if self.unloaded:
            return VersionInfo(version=str(number), state="unloaded")
        if error := self.stored.error or error:
            return VersionInfo(version=str(number), state="failed", error=error)
        is_next = (
            self.loading is not None and number in self.stored.candidates and self.stored.config.versions != "latest"
        )
        return VersionInfo(version=str(number), state="loading" if is_next or number == self.loading else "unloaded")

    @property
    def default(self) -> int | None:
        """The highest version that serves, or else the one that is nearest to it."""
        if self.sessions:
            return max(self.sessions)
        if self.loading is not None:
            return self.loading
        return max(self.stored.candidates or self.stored.versions, default=None)


class Catalog:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    def find(self, name: str, version: str | None) -> Model:
        entry, number = self._locate(name, version)
        if number is not None and (session := entry.sessions.get(number)):
            return session.model
        info = self.describe(name, version)
        what = f"Version {version} of {name!r}" if version else f"The model {name!r}"
        if info.state == "loading":
            raise Unavailable(f"{what} is loading; try again in a moment.")
        if info.state == "failed":
            raise Unavailable(f"{what} failed to load: {info.error}")
        fix = "load it with an admin key" if entry.unloaded else "list it under `versions` in model.yaml"
        raise NotFound(f"{what} is not loaded; {fix}.")

    def ready(self, version: str | None = None) -> list[Model]:
        """Every model's default version, or the stated one, where it serves."""
        entries = self._entries.values()
        if not version:
            return [entry.sessions[max(entry.sessions)].model for entry in entries if entry.sessions]
        return [each.model for entry in entries for each in entry.sessions.values() if each.model.version == version]

    def translating(self, name: str | None, version: str | None) -> list[GeneratingModel]:
        """The named generating model, or all of them."""
        models = [self.find(name, version)] if name else self.ready(version)
        if fitting := [model for model in models if isinstance(model, GeneratingModel)]:
            return fitting
        if name:
            raise InvalidRequest(f"{name!r} takes tensors, not text; use predict.")
        raise self._absence("generating", version)

    def generating(self, name: str | None, version: str | None) -> GeneratingModel:
        return _only(self.translating(name, version))

    def tensor(self, name: str | None, version: str | None) -> Model:
        models = [self.find(name, version)] if name else self.ready(version)
        if fitting := [model for model in models if not isinstance(model, GeneratingModel)]:
            return _only(fitting)
        if name:
            raise InvalidRequest(f"{name!r} takes text, not tensors; use generate or translate.")
        raise self._absence("tensor", version)

    def first_loading(self) -> str | None:
        """A model that is loading and has no version that serves, so that its languages are not yet known."""
        entries = self._entries.items()
        return next((name for name, entry in entries if entry.loading is not None and not entry.sessions), None)

    def meets(self, require: list[str]) -> bool:
        serving = {name for name, entry in self._entries.items() if entry.sessions}
        needed = set(require) - {"any", "all"}
        if "all" in require:
            needed.update(name for name, entry in self._entries.items() if entry.required and not entry.unloaded)
        return bool(serving) and needed <= serving

    def describe_all(self) -> list[ModelInfo]:
        return [self.describe(name, None) for name in sorted(self._entries)]

    def describe(self, name: str, version: str | None) -> ModelInfo:
        entry, number = self._locate(name, version)
        if number is None:
            return ModelInfo(name=name, state="unloaded" if entry.unloaded else "failed", error=entry.stored.error)
        info = ModelInfo(name=name, **entry.version(number).model_dump(), warnings=list(entry.stored.warnings))
        info.versions = [entry.version(each) for each in sorted({*entry.stored.versions, *entry.sessions})]
        if session := entry.sessions.get(number):
            _add_details(info, session)
        return info

    def gauges(self) -> list[Gauges]:
        gauges = []
        for name, entry in self._entries.items():
            for number in {*entry.stored.versions, *entry.sessions}:
                if session := entry.sessions.get(number):
                    gauges.append(_measure(session))
                elif entry.version(number).state != "unloaded":
                    gauges.append(Gauges(name, str(number)))
        return gauges

    def _locate(self, name: str, version: str | None) -> tuple[Entry, int | None]:
        if (entry := self._entries.get(name)) is None:
            raise NotFound(f"There is no model {name[:130]!r}; the store has {_listing(sorted(self._entries))}.")
        if not version:
            return entry, entry.default
        numbers = {str(number): number for number in sorted({*entry.stored.versions, *entry.sessions})}
        if version not in numbers:
            raise NotFound(f"The model {name!r} has no version {version[:20]!r}; it has {_listing(list(numbers))}.")
        return entry, numbers[version]

    def _absence(self, kind: str, version: str | None) -> NotFound | Unavailable:
        """Until a model has loaded, nobody knows of which kind it is."""
        for name, entry in self._entries.items():
            if not entry.sessions and not entry.unloaded:
                info = self.describe(name, None)
                cause = f"failed to load: {info.error}" if info.error else "is loading; try again in a moment."
                return Unavailable(f"No {kind} model is ready, and {name!r} {cause}")
        of_version = f" of version {version[:20]!r}" if version else ""
        return NotFound(f"No {kind} model{of_version} is loaded; /v1/models lists what the store has.")


def _only(models: list[M]) -> M:
    if len(models) > 1:
        raise InvalidRequest(f"Several models fit; set `model` to one of {_listing([each.name for each in models])}.")
    return models[0]


def _listing(names: list[str]) -> str:
    return (", ".join(names[:_MOST_LISTED]) or "none") + (" and more" if len(names) > _MOST_LISTED else "")


def _add_details(info: ModelInfo, session: Session) -> None:
    model, loaded = session.model, session.model.loaded
    info.kind, info.runtime, info.providers = "tensor", loaded.runtime, loaded.providers
    info.optimization, info.optimization_reason = loaded.verified.optimization, loaded.verified.reason
    info.max_batch_size = loaded.max_batch_size
    info.inputs = [TensorInfo(**asdict(spec)) for spec in loaded.inputs]
    info.outputs = [TensorInfo(**asdict(spec)) for spec in loaded.outputs]
    info.warnings += loaded.warnings
    if session.shortfall:
        info.warnings.append(session.shortfall)
    if info.error:
        info.warnings.append(f"It serves as it was before its files changed. {info.error}")
    if isinstance(model, GeneratingModel):
        info.kind = "generating"
        info.languages = [LanguagePairs(sources=sources, targets=targets) for sources, targets in model.pairs.groups()]


def _measure(session: Session) -> Gauges:
    model, loaded, workers = session.model, session.model.loaded, session.dispatcher.workers
    return Gauges(
        model.name,
        model.version,
        (loaded.runtime, loaded.providers[0], loaded.verified.optimization),
        model.queue.depth,
        sum(worker.last.active_rows for worker in workers),
        sum(worker.last.state_bytes for worker in workers),
        [worker.pid for worker in session.processes],
    )
