"""A version of a model as requests see it: listed, which is enough to route by, and loaded."""

from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from seqserve.contracts.backend import VersionSnapshot
from seqserve.errors import ModelError
from seqserve.store.config import ModelConfig
from seqserve.store.export_record import ExportRecord
from seqserve.store.forecasters import ForecastConfig
from seqserve.store.manifest import Languages, Manifest
from seqserve.text.languages import Pairs
from seqserve.text.splitting.splitter import Splitter
from seqserve.text.tokenizers import Tokenizer

Kind = Literal["generating", "speech", "tensor"]


class Listing:
    """What the store tells of a version. On its own, a tensor model."""

    kind: Kind = "tensor"

    def __init__(self, snapshot: VersionSnapshot) -> None:
        self.name, self.version, self.arrived = snapshot.model, snapshot.version, snapshot.arrived
        self.config = ModelConfig.model_validate(snapshot.config)
        self._folder = Path(snapshot.folder)

    @cached_property
    def forecast(self) -> ForecastConfig | None:
        """How it forecasts, if it does: as its export says, with what `model.yaml` changes."""
        record, stated = ExportRecord.read(self._folder), self.config.forecast
        if not record or not record.forecast:
            return stated
        return record.forecast.model_copy(update=stated.model_dump(exclude_defaults=True) if stated else None)


class ModelUse(Hashable, Protocol):
    """What a task needs of a model."""

    @property
    def model_kind(self) -> Kind: ...

    @property
    def fits(self) -> Callable[[Listing], bool]: ...


class GeneratingListing(Listing):
    def __init__(self, snapshot: VersionSnapshot) -> None:
        super().__init__(snapshot)
        self.manifest = Manifest.model_validate_json(snapshot.manifest or b"")
        self.kind = "speech" if self.manifest.audio else "generating"
        self.fault: ModelError | None = None  # which keeps it from loading

    @cached_property
    def pairs(self) -> Pairs:
        try:
            return Pairs(self.manifest, [Languages(**pairs.model_dump()) for pairs in self.config.languages or []])
        except ModelError as error:
            self.fault = error
            return Pairs(self.manifest)


class GeneratingModel(GeneratingListing):
    def __init__(self, snapshot: VersionSnapshot) -> None:
        """Reads the tokenizer, so call it in a thread. Raises ModelError."""
        super().__init__(snapshot)
        self.tokenizer = Tokenizer(Path(snapshot.folder), self.manifest)
        self.splitter = Splitter(self.tokenizer, self.manifest.max_source_tokens)
        if self.pairs is not None and self.fault:
            raise self.fault
