from seqserve.contracts.settings import read_settings
from seqserve.store import registry
from seqserve.supervisor.budget import Budget
from seqserve.supervisor.entry import Entry
from tests.support.checkpoints import add_model


def test_a_small_on_demand_model_has_more_state_only_where_no_other_needs_the_memory(tmp_path):
    def state_mib(models):
        budget = Budget(read_settings({"memory": "2GiB", "workers": 2}), dict.fromkeys(map(str, range(models)), entry))
        return budget.load(entry, stored.versions[1]).state_bytes >> 20

    add_model(tmp_path)
    [stored] = registry.scan(tmp_path).values()
    entry = Entry(stored, required=False, on_demand=True)
    assert 256 < state_mib(1) <= 512 and state_mib(100) == 32
