import pytest

from tests.support.checkpoints import t5_small
from tests.support.pipeline import Pipeline
from tests.support.server import serve


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline(t5_small("int8"))


@pytest.fixture(scope="package")
def server():
    """The real t5-small in int8."""
    with serve(t5_small("int8").parents[1]) as running:
        yield running
