"""The real Optimum. It needs an older transformers, so `make install` puts it where only subprocesses see it."""

import os
import subprocess
import sys
from pathlib import Path

INSTALLED = Path(sys.prefix) / "optimum"
_EXPORT = """
import json, sys
from pathlib import Path
from optimum.commands.optimum_cli import main
for source, folder in zip(*[iter(sys.argv[1:])] * 2):
    task, window = "text2text-generation", []
    if (file := Path(source, "config.json")).is_file() and (config := json.loads(file.read_text())).get("num_mel_bins"):
        task, window = "automatic-speech-recognition", ["--nb_max_frames", str(2 * config["max_source_positions"])]
    sys.argv = ["optimum-cli", "export", "onnx", "-m", source, "--task", f"{task}-with-past", *window, folder]
    main()
"""


def environment() -> dict[str, str]:
    """The variables under which this interpreter can import Optimum."""
    return os.environ | {"PYTHONPATH": str(INSTALLED)}


def export(folders: dict[str, Path]) -> None:
    """Run `optimum-cli export onnx` from each source into its folder, with one start-up for all."""
    arguments = [str(part) for pair in folders.items() for part in pair]
    subprocess.run([sys.executable, "-c", _EXPORT, *arguments], env=environment(), check=True)
