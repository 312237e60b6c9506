import pytest

from tests.cuda.card import Card


@pytest.fixture
def card(tmp_path):
    """An H100."""
    return Card(tmp_path / "card")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
