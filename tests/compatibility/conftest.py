"""What each release wrote and answered. Its code comes from git's history, so no weights are kept here."""

import hashlib
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import checkpoints
from tests.support.server import serve

HERE = Path(__file__).parent


def _source(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "service"], cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks {commit}; fetch its whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "service"


@pytest.fixture(scope="package", params=["bd44e58"])
def release(request):
    """A folder with the `store` that the release wrote, and its `answers.json`."""
    script = HERE / f"write_{request.param}.py"

    def fill(folder):
        sources = [str(checkpoints.checkpoint(family)) for family in ("t5", "bart", "marian", "nllb")]
        environment = os.environ | {"PYTHONPATH": str(_source(request.param, folder))}
        subprocess.run([sys.executable, script, folder, *sources], env=environment, check=True)

    key = hashlib.sha256(script.read_bytes()).hexdigest()[:12]
    return checkpoints.cached(f"{checkpoints.checkpoints_key()}-{key}/{request.param}", fill)


@pytest.fixture(scope="package")
def server(release):
    with serve(release / "store", "--require", "all", env={"SEQSERVE_ADMIN_KEYS": "admin"}) as running:
        yield running
