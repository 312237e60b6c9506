import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.scheduling"]

os.environ.setdefault("OMP_NUM_THREADS", "1")  # on tiny models, more threads only spin
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for tests that import onnxruntime themselves

# Every property test draws the same examples in every run, and none is timed.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test sets and sample models, which is not part of the repository."""
    folder = os.environ.get("SEQSERVE_TEST_DATA")
    if not folder:
        pytest.skip("SEQSERVE_TEST_DATA is not set")
    return Path(folder).resolve()
