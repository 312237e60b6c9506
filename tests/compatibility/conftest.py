"""What each release wrote and answered. Its code comes from git's history, so no weights are kept here."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import checkpoints, whisper
from tests.support.server import serve

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def _extract(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "service", "docs"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"this clone lacks {commit}; fetch its whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def _written(commit):
    def fill(folder):
        _extract(commit, folder)
        sources = [*map(checkpoints.checkpoint, ("t5", "bart", "marian", "nllb")), whisper.checkpoint()]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "service"), str(ROOT)])}
        subprocess.run([sys.executable, HERE / f"write_{commit}.py", folder, *sources], env=environment, check=True)

    scripts = [*sorted(HERE.glob("write_*.py")), Path(whisper.__file__)]
    key = hashlib.sha256(b"".join(script.read_bytes() for script in scripts)).hexdigest()[:12]
    return checkpoints.cached(f"{checkpoints.checkpoints_key()}-{key}/{commit}", fill)


@pytest.fixture(scope="package", params=["d22e088", "bd44e58"])
def release(request):
    """A folder with the release's `docs`, the `store` and the `data` that it wrote, and its `answers.json`."""
    return _written(request.param)


@pytest.fixture
def record(release):
    return json.loads((release / "answers.json").read_text())


@pytest.fixture(scope="package")
def server(release, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    if (release / "data").exists():
        shutil.copytree(release / "data", data, dirs_exist_ok=True)
    variables = {"SEQSERVE_ADMIN_KEYS": "admin", "SEQSERVE_DATA_DIR": str(data)}
    with serve(release / "store", "--require", "all", env=variables) as running:
        yield running
