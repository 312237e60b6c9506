"""The real Optimum. It needs an older transformers, so `make install` puts it where only subprocesses see it."""

import os
import subprocess
import sys
from pathlib import Path

INSTALLED = Path(sys.prefix) / "optimum"
_EXPORT = """
import sys
from optimum.commands.optimum_cli import main
for source, folder in zip(*[iter(sys.argv[1:])] * 2):
    sys.argv = ["optimum-cli", "export", "onnx", "-m", source, "--task", "text2text-generation-with-past", folder]
    main()
"""


def environment() -> dict[str, str]:
    """The variables under which this interpreter can import Optimum."""
    return os.environ | {"PYTHONPATH": str(INSTALLED)}


def export(folders: dict[str, Path]) -> None:
    """Run `optimum-cli export onnx` from each source into its folder, with one start-up for all."""
    arguments = [str(part) for pair in folders.items() for part in pair]
    subprocess.run([sys.executable, "-c", _EXPORT, *arguments], env=environment(), check=True)
