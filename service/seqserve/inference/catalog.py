"""The backend's models as requests choose among them."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import cast

from seqserve.contracts import lookup
from seqserve.contracts.backend import Backend, Snapshot, VersionSnapshot
from seqserve.contracts.schema import ModelInfo
from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import Forbidden, InvalidRequest, NotFound, Unavailable
from seqserve.inference import decoding, descriptions
from seqserve.inference.model import GeneratingListing, GeneratingModel, Kind, Listing, ModelUse
from seqserve.inference.route_conflicts import RouteConflicts
from seqserve.inference.routing import Router
from seqserve.telemetry import metrics, system

_INPUTS: dict[Kind, str] = {"generating": "text", "speech": "sound", "tensor": "tensors"}


class Catalog:
    """It is the backend's `Frontend`, and holds a tokenizer for each version that is in memory."""

    def __init__(self, backend: Backend, settings: Settings, tasks: Mapping[str, ModelUse]) -> None:
        self._tasks = tasks
        self._backend = backend
        self._settings = settings
        self._listings: dict[tuple[str, bool], Listing] = {}  # by digest, and whether the manifest is known
        self._models: dict[int, asyncio.Future[GeneratingModel]] = {}  # by load id
        self._conflicts = RouteConflicts()
        self.restricted = lru_cache(maxsize=1024)(self._restricted)
        self._show(None)
        backend.attach(self)

    def _restricted(self, models: frozenset[str]) -> "Catalog":
        """A view with only these models, which shares the tokenizers. It routes as if the store had no others."""
        view = copy.copy(self)
        view._show(models)
        return view

    def _show(self, models: frozenset[str] | None) -> None:
        self._allowed = models
        self._whole = self._snapshot = Snapshot({}, ready=False)
        self._router = lru_cache(maxsize=1024)(self._new_router)
        self._chosen = lru_cache(maxsize=1024)(self._choose)
        self._fitting = lru_cache(maxsize=64)(self._find_fitting)

    @property
    def snapshot(self) -> Snapshot:
        if (snapshot := self._backend.snapshot()) is not self._whole:
            self._whole = self._snapshot = snapshot
            if (allowed := self._allowed) is not None:
                models = {name: model for name, model in snapshot.models.items() if name in allowed}
                self._snapshot = Snapshot(models, snapshot.ready)
            digests = {version.digest for model in snapshot.models.values() for version in model.versions.values()}
            self._listings = {key: listing for key, listing in self._listings.items() if key[0] in digests}
            self._router.cache_clear()
            self._chosen.cache_clear()
            self._fitting.cache_clear()
        return self._snapshot

    async def prepare(self, version: VersionSnapshot) -> None:
        if version.manifest:
            await self.open(version)

    def forget(self, load_id: int) -> None:
        if self._models.pop(load_id, None):
            with suppress(RuntimeError):  # the interpreter is ending
                asyncio.get_running_loop().run_in_executor(None, system.release_memory)

    def changed(self) -> None:
        metrics.keep(self.snapshot)
        if self.snapshot.ready:
            self._conflicts.log(self.all_generating())

    async def open(self, version: VersionSnapshot) -> GeneratingModel:
        """A leased version with its tokenizer. Raises ModelError."""
        if (reading := self._models.get(version.load_id)) is None:
            reading = self._models[version.load_id] = asyncio.ensure_future(asyncio.to_thread(self._read, version))
        return reading.result() if reading.done() else await asyncio.shield(reading)

    def find(self, name: str, version: str | None) -> Listing:
        """A version that takes requests. Raises Forbidden, NotFound or Unavailable."""
        self._check_allowed(name)
        return self.listing(lookup.find(self.snapshot, name, version))

    def all_generating(self, version: str | None = None) -> Sequence[GeneratingListing]:
        """Every text model's default version, or the stated one, where it takes requests."""
        return [
            each for each in self._serving(version) if isinstance(each, GeneratingListing) and each.kind != "speech"
        ]

    def choose(self, use: ModelUse, name: str | None, version: str | None) -> Listing:
        """The named model, or the only one that fits. Raises InvalidRequest, NotFound or Unavailable."""
        _ = self.snapshot
        return self._chosen(use, name, version)

    def is_cold(self, name: str) -> bool:
        """Whether a request would wait for it to load."""
        model = self.snapshot.models.get(name)
        return not model or not any(each.state == "ready" for each in model.versions.values())

    def router(self, name: str | None, version: str | None, source: str | None, target: str) -> Router:
        """Raises InvalidRequest, or Unavailable where only a model that cannot serve has the pair."""
        _ = self.snapshot
        return self._router(name, version, source and source[:64], target[:64])

    def describe_all(self) -> list[ModelInfo]:
        return [self.describe(name, None) for name in sorted(self.snapshot.models)]

    def describe(self, name: str, version: str | None) -> ModelInfo:
        self._check_allowed(name)
        model, found = lookup.locate(self.snapshot, name, version)
        listing = self.listing(found) if found and found.serves else None
        info = descriptions.describe(model, found, listing)
        info.tasks = self._tasks_of(listing) if listing else []
        return info

    def _tasks_of(self, model: Listing) -> list[str]:
        return [name for name, task in self._tasks.items() if task.model_kind == model.kind and task.fits(model)]

    def _check_allowed(self, name: str) -> None:
        if self._allowed is not None and name not in self._allowed:
            allowed = lookup.listed(sorted(self._allowed))
            raise Forbidden(f"This key may not use the model {quote(name)}; it may use {allowed}.")

    def _read(self, version: VersionSnapshot) -> GeneratingModel:
        model = GeneratingModel(version)
        decoding.check_defaults(model, self._settings.max_beams)
        return model

    def listing(self, version: VersionSnapshot) -> Listing:
        if (listing := self._listings.get(key := (version.digest, bool(version.manifest)))) is None:
            listing = self._listings[key] = (GeneratingListing if version.manifest else Listing)(version)
        return listing

    def _serving(self, version: str | None) -> Sequence[Listing]:
        _ = self.snapshot
        return self._fitting(version and version[:64], True)

    def _find_fitting(self, version: str | None, serves: bool) -> Sequence[Listing]:
        """Each model's stated or default version: those that take requests, or those that are loading or failed."""
        versions = (model.versions.get(version or model.default or "") for model in self._snapshot.models.values())
        return [self.listing(each) for each in versions if each and each.serves == serves and each.state != "unloaded"]

    def _choose(self, use: ModelUse, name: str | None, version: str | None) -> Listing:
        """Where no model of the kind fits, it gives one all the same, for the task to say what that lacks."""
        models = self._of_kind(use.model_kind, name, version)
        if len(models := list(filter(use.fits, models)) or models[:1]) > 1:
            names = lookup.listed(sorted(each.name for each in models))
            raise InvalidRequest(f"Several models fit; set `model` to one of {names}.")
        return models[0]

    def _of_kind(self, kind: Kind, name: str | None, version: str | None) -> Sequence[Listing]:
        """The named model, or all that fit; at least one."""
        models = [self.find(name, version)] if name else self._serving(version)
        if fitting := [model for model in models if model.kind == kind]:
            return fitting
        if name:
            *others, last = self._tasks_of(models[0])
            tasks = f"{', '.join(others)} or {last}" if others else last
            raise InvalidRequest(f"{name!r} takes {_INPUTS[models[0].kind]}, not {_INPUTS[kind]}; use {tasks}.")
        raise self._absence(kind, version)

    def _new_router(self, name: str | None, version: str | None, source: str | None, target: str) -> Router:
        models = cast(Sequence[GeneratingListing], self._of_kind("generating", name, version))
        try:
            return Router(models, source, target)
        except InvalidRequest:
            for absent in () if name else self._fitting(version, False):
                if isinstance(absent, GeneratingListing) and _translates(absent, source, target):
                    self.find(absent.name, version)
            raise

    def _absence(self, kind: str, version: str | None) -> NotFound | Unavailable:
        for name, model in self.snapshot.models.items():
            default = model.versions.get(model.default or "")
            if not model.unloaded and not (default and default.serves):
                error = default.error if default else model.error
                cause = f"failed to load: {error}" if error else "is loading; try again in a moment."
                return Unavailable(f"No {kind} model is ready, and {name!r} {cause}")
        of_version = f" of version {version[:20]!r}" if version else ""
        return NotFound(f"No {kind} model{of_version} is loaded; /v1/models lists what the store has.")


def _translates(model: GeneratingListing, source: str | None, target: str) -> bool:
    try:
        return bool(Router([model], source, target))
    except InvalidRequest:
        return False
