"""A loaded version of a model, as requests use it."""

from dataclasses import dataclass
from pathlib import Path

from seqserve.contracts.messages import Loaded
from seqserve.scheduler.queue import Queue
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Languages, Manifest
from seqserve.text.languages import Pairs
from seqserve.text.splitter import Splitter
from seqserve.text.tokenizers import Tokenizer


@dataclass(eq=False)
class Model:
    """On its own, a tensor model."""

    name: str
    version: str
    config: ModelConfig
    loaded: Loaded
    queue: Queue


class GeneratingModel(Model):
    def __init__(self, model: Model, folder: Path) -> None:
        """Reads the tokenizer, so call it in a thread. Raises ModelError."""
        super().__init__(model.name, model.version, model.config, model.loaded, model.queue)
        self.manifest = Manifest.model_validate(self.loaded.manifest)
        self.tokenizer = Tokenizer(folder, self.manifest)
        self.splitter = Splitter(self.tokenizer, self.manifest.max_source_tokens)
        self.pairs = Pairs(self.manifest, [Languages(**pairs.model_dump()) for pairs in self.config.languages or []])
