"""Optimum's exports of the tiny checkpoints."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import whisper
from tests.support.checkpoints import cached, checkpoint, checkpoints_key
from tests.support.optimum import INSTALLED, export

FAMILIES = ("t5", "marian")


def exported(family: str = "t5") -> Path:
    """A folder with the encoder and all three decoders."""

    def fill(folder: Path) -> None:
        if not INSTALLED.exists():
            (pytest.fail if "CI" in os.environ else pytest.skip)(f"Optimum is not in {INSTALLED}; run `make install`")
        sources = {name: checkpoint(name) for name in FAMILIES} | {"whisper": whisper.checkpoint()}
        export({str(source): folder / name for name, source in sources.items()})
        # Optimum copies the tokenizer only if its transformers can load it, and this one is from a later release.
        shutil.copy(checkpoint("t5") / "tokenizer.json", folder / "t5")
        for name in ("tokenizer.json", "processor_config.json"):
            shutil.copy(whisper.checkpoint() / name, folder / "whisper")

    return cached(f"{checkpoints_key()}/optimum-{whisper.checkpoint().name}", fill) / family
