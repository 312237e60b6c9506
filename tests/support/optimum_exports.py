"""The real Optimum, and its exports of the tiny checkpoints.

It needs an older transformers than the tests use, so `make install` puts it in a folder that only subprocesses see.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checkpoints import cached, checkpoint, checkpoints_key

_INSTALLED = Path(sys.prefix) / "optimum"
FAMILIES = ("t5", "marian")
_EXPORT = """
import sys
from optimum.commands.optimum_cli import main
for source, folder in zip(*[iter(sys.argv[1:])] * 2):
    sys.argv = ["optimum-cli", "export", "onnx", "-m", source, "--task", "text2text-generation-with-past", folder]
    main()
"""


def environment() -> dict[str, str]:
    """The variables under which this interpreter can import Optimum."""
    if not _INSTALLED.exists():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"Optimum is not in {_INSTALLED}; run `make install`")
    return os.environ | {"PYTHONPATH": str(_INSTALLED)}


def export(folders: dict[str, Path]) -> None:
    """Run `optimum-cli export onnx` from each source into its folder, with one start-up for all."""
    arguments = [str(part) for pair in folders.items() for part in pair]
    subprocess.run([sys.executable, "-c", _EXPORT, *arguments], env=environment(), check=True)


def exported(family: str = "t5") -> Path:
    """A folder with the encoder and all three decoders."""

    def fill(folder: Path) -> None:
        export({str(checkpoint(name)): folder / name for name in FAMILIES})
        # Optimum copies the tokenizer only if its transformers can load it, and this one is from a later release.
        shutil.copy(checkpoint("t5") / "tokenizer.json", folder / "t5")

    return cached(f"{checkpoints_key()}/optimum", fill) / family
