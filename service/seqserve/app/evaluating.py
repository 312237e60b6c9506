"""Run a model's versions on examples, one at a time and whatever its settings pin, so that each has the machine."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from seqserve.app import wiring
from seqserve.contracts.lookup import listed
from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, NotFound, SeqserveError
from seqserve.evaluation.suite import Result, Suite
from seqserve.store.registry import Describe, StoredModel
from seqserve.supervisor.sources import open_source
from seqserve.supervisor.watcher import Watcher

_CONCURRENCY = 64  # enough to fill the workers' batches


class _OneVersion:
    """A `Source` that shows a single version of the store, with no gate."""

    def __init__(self, settings: Settings, model: StoredModel, number: int) -> None:
        self._inner, self._name, self._number = open_source(settings), model.name, number
        self.fetch, self.prune, self.close = self._inner.fetch, self._inner.prune, self._inner.close
        self.is_reachable = True

    def scan(self, known: Mapping[str, StoredModel], describe: Describe) -> dict[str, StoredModel]:
        if (model := self._inner.scan({}, describe).get(self._name)) is None:
            return {}
        config = model.config.model_copy(update={"versions": [self._number], "traffic": {}, "load": "eager"})
        return {self._name: replace(model, config=config, examples=None)}


def find(settings: Settings, name: str) -> StoredModel:
    """Raises NotFound, InvalidRequest or Unavailable."""
    watcher = Watcher(open_source(settings), settings)
    watcher.source.close()
    if (model := watcher.models.get(name)) is None:
        raise NotFound(f"There is no model {name!r}; the store has {listed(sorted(watcher.models))}.")
    if model.error:
        raise InvalidRequest(f"The model {name!r} cannot be loaded: {model.error}")
    return model


async def run(settings: Settings, model: StoredModel, number: int, suite: Suite) -> Result:
    """Raises SeqserveError."""
    async with wiring.running(settings, source=_OneVersion(settings, model, number)) as service:
        inference, version = service.inference, str(number)
        inference.find(model.name, version)
        with suppress(SeqserveError):  # what the first request loads, such as the language detector, is not timed
            await suite.ask(inference, suite.examples[0], model.name, version)
        try:
            return await suite.run(inference, model.name, version, _CONCURRENCY)
        except InvalidRequest as error:
            raise InvalidRequest(f"Version {version} cannot be scored. {error}") from None
