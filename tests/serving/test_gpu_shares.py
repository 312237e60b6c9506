"""How a GPU's memory is divided among the models of a store."""

import pytest

from seqserve.contracts.settings import Settings
from seqserve.supervisor.budget import Budget
from seqserve.supervisor.entry import Entry
from seqserve.telemetry import system
from tests.serving.test_policies import stored

GIB = 2**30


@pytest.mark.parametrize(
    ("models", "taken", "expected"),  # in GiB, of a card of 16; a context takes 0.75
    [
        ([{}], [0], [15.25]),
        ([{}, {}], [0], [7.25, 7.25]),
        ([{}, {}], [4], [5.25, 5.25]),
        ([{"size": 9 * GIB}, {"size": GIB}], [0], [2.25, 2.25]),
        ([{}, {"memory": "6GiB"}], [0], [8.5, 16]),
        ([{}, {"providers": ["cpu"]}], [0], [15.25]),
        ([{"devices": [0]}, {"devices": [1]}], [0, 0], [15.25, 15.25]),
        ([{}, {"devices": [1]}], [0, 0], [7.25, 7.25]),
        ([{"workers": 2}], [0], [7.25]),
        ([{"workers": 2}], [0, 0], [15.25]),
        ([{"numbers": [1, 2]}], [0], [15.25]),
        ([{"numbers": [1, 2], "num_versions": 2}], [0], [7.25]),
        ([{}, {"load": "on_demand"}], [0], [7.625, 16]),
        ([{"size": 10 * GIB}, {"size": 10 * GIB}], [0], [1, 1]),
    ],
)
def test_workers_share_what_weights_and_stated_budgets_leave(monkeypatch, models, taken, expected):
    cards = [system.Gpu(number, used * GIB, 16 * GIB, None) for number, used in enumerate(taken)]
    monkeypatch.setattr(system, "visible_gpus", lambda: cards)
    entries = {}
    for place, settings in enumerate(models):
        model = stored(**{"numbers": [1], "name": str(place)} | settings)
        entries[model.name] = Entry(model, True, model.config.load == "on_demand", pending=list(model.versions))
    budget = Budget(Settings(), entries)
    shares = [budget.load(entry, entry.stored.versions[1]).gpu.of(16 * GIB) / GIB for entry in entries.values()]
    assert shares[: len(expected)] == expected
