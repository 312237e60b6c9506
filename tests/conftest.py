import math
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


@pytest.fixture(autouse=True)
def subnormal_floats(request):
    """Hypothesis needs them, and a model that an earlier test opened in this process may have them flushed to zero."""
    if not request.node.get_closest_marker("hypothesis") or math.ulp(0.0) > 0:
        yield
        return
    import torch

    torch.set_flush_denormal(False)
    yield
    torch.set_flush_denormal(True)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test sets and sample models, which is not part of the repository."""
    folder = os.environ.get("SEQSERVE_TEST_DATA")
    if not folder:
        pytest.skip("SEQSERVE_TEST_DATA is not set")
    return Path(folder).resolve()
