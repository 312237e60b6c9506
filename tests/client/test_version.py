"""The release, from the command and from Python."""

import subprocess
import sys
import tomllib
from pathlib import Path

import seqserve


def test_the_command_and_the_package_give_the_projects_version():
    release = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    printed = subprocess.check_output([sys.executable, "-m", "seqserve", "--version"], text=True)
    assert (printed, seqserve.__version__) == (f"seqserve {release}\n", release)
