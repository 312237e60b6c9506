"""The real Optimum, and its exports of the tiny checkpoints.

It needs an older transformers than the tests use, so it is installed into a folder that only subprocesses see.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.support.checkpoints import cached, checkpoint, checkpoints_key

# What differs from the project's environment; torch, onnx and onnxruntime come from there.
_PACKAGES = ["optimum==2.1.0", "optimum-onnx==0.1.0", "transformers==4.57.6", "huggingface-hub==0.36.2"]
_PACKAGES += ["tokenizers==0.22.2", "requests", "urllib3", "charset-normalizer"]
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

    def install(folder: Path) -> None:
        pip = ["pip", "install", "--no-compile"] if find_spec("pip") else ["uv", "pip", "install", "--system-certs"]
        subprocess.run([sys.executable, "-m", *pip, "--quiet", "--no-deps", "--target", folder, *_PACKAGES], check=True)

    return os.environ | {"PYTHONPATH": str(cached("-".join(_PACKAGES[:3]), install))}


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
