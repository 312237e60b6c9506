"""Watch the store. A change counts once the files stop changing, and a removal after a grace period."""

import asyncio
import time
from pathlib import Path

from seqserve.contracts.settings import Settings
from seqserve.errors import ModelError, Unavailable
from seqserve.store.manifest import Manifest
from seqserve.store.registry import StoredModel
from seqserve.supervisor import scores
from seqserve.supervisor.checksums import Checksums
from seqserve.supervisor.sources import Source
from seqserve.telemetry import logs

_DEBOUNCE_S = 0.2  # how long changed files must stay as they are


class Watcher:
    def __init__(self, source: Source, settings: Settings) -> None:
        """Raises Unavailable where the store cannot be read."""
        self.source = source
        self.checksums = Checksums(settings.data_folder / scores.FOLDER_NAME)
        self._scanned: dict[str, StoredModel] = {}
        self._grace_period = settings.grace_period
        self._away_since: dict[str, float] = {}
        try:
            self.models = self._scan()
        except OSError as error:
            raise Unavailable(
                f"The store {settings.store} cannot be read ({error.strerror}); "
                "give another with --store, or export a model into it."
            ) from error

    async def look(self) -> None:
        """Bring `models` up to date. Raises OSError where the store cannot be read."""
        known = self.models
        found = await asyncio.to_thread(self._scan)
        if found != known:
            await asyncio.sleep(_DEBOUNCE_S)
            again = await asyncio.to_thread(self._scan)
            moving = {name for name in {*found, *again} if found.get(name) != again.get(name)}
            found = {name: found[name] for name in found.keys() - moving}
            found |= {name: known[name] for name in known.keys() & moving}
        self.models = found | {name: known[name] for name in self._within_grace(found)}

    def _scan(self) -> dict[str, StoredModel]:
        self._scanned = self.source.scan(self._scanned, _describe)
        return self.checksums.revise(self._scanned)

    def _within_grace(self, found: dict[str, StoredModel]) -> list[str]:
        """The models that have lost all their versions, as when a mount or a sync takes their folder away."""
        now = time.monotonic()
        away = [name for name, model in self.models.items() if model.versions and not _has_versions(found.get(name))]
        for name in set(away) - self._away_since.keys():
            logs.log("warning", "model away", model=name, grace_period=self._grace_period)
        self._away_since = {name: self._away_since.get(name, now) for name in away}
        return [name for name, since in self._away_since.items() if now - since < self._grace_period]


def _describe(folder: Path) -> Manifest | None:
    from seqserve.families import optimum

    try:
        return optimum.describe(folder)[0] if optimum.is_export(folder) else None
    except ModelError:
        raise
    except Exception as error:  # someone else's files may hold anything, and are one model's fault
        raise ModelError(f"The model cannot be loaded ({type(error).__name__}: {error}); check its files.") from error


def _has_versions(model: StoredModel | None) -> bool:
    return bool(model and model.versions)
