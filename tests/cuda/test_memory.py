"""A worker keeps to its budget of the device's memory, and gives way when the device has less."""

import pytest

from seqserve.contracts.messages import Failed, GenerateJob, ScoreJob, Search
from tests.cuda.card import Card
from tests.cuda.support import FORMATS, WIDE, add_model, exported, load, process, recorded, serve
from tests.serving.support import SHORT, describe
from tests.support.engine import answers
from tests.support.server import wait_for

pytestmark = pytest.mark.cuda

MIB = 1 << 20


def jobs(count, length=9, new_tokens=20, banned=(), **options):
    return [GenerateJob(n, [5] * length, Search(new_tokens, **options), banned=list(banned)) for n in range(count)]


def failures(engine, batch):
    found = answers(engine, batch)
    assert len(found) == len(batch)
    return [answer.code for answer in found.values() if isinstance(answer, Failed)]


def churn(folder, budget, rounds):
    """Pools of every kind in turn, each growing from one job to a crowd. Returns the graphs alive after each round."""
    engine, card, graphs = load(folder, memory=budget), Card.current(), []
    kinds = [{}, {"do_sample": True}, {"num_beams": 4}, {"repetition_penalty": 1.5}, {"length": 400}]
    kinds += [{"num_beams": 2, "new_tokens": 400}, {"banned": [[n, 9] for n in range(90)]}, {"num_beams": 8}]
    for _ in range(rounds):
        for kind in kinds:
            for count in (1, 5, 20, 70, 300):
                assert failures(engine, jobs(count, **kind)) == []
        assert failures(engine, [ScoreJob(n, [5, 6], [7]) for n in range(300)]) == []
        graphs.append(card.state.graphs)
    return graphs


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("family", "budget"), [("t5", 256 * MIB), ("t5", 1024 * MIB), (WIDE, 4096 * MIB)])
def test_memory_stays_within_the_budget_while_pools_come_and_go(card, family, budget, format):
    with process(card) as call:
        call(churn, exported(family, format), budget, rounds=2)
    assert card.faults() == []
    assert budget / 3 < card.state.peak <= budget


def test_onnx_runtimes_graphs_of_discarded_pools_do_not_pile_up(card):
    with process(card) as call:
        graphs = call(churn, exported(WIDE), 4096 * MIB, rounds=7)
    assert card.faults() == []
    assert 6 * (graphs[1] - graphs[0]) > 256, "too few graphs were discarded to show anything"
    assert max(graphs) <= graphs[0] + 256


def squeezed(folder):
    engine, card = load(folder, memory=4096 * MIB), Card.current()
    card.state.memory = 600 * MIB  # as if another program had taken the rest
    crowd = failures(engine, jobs(200, num_beams=4))
    card.state.memory = 100 * MIB
    alone = failures(engine, jobs(1, num_beams=64))
    card.state.memory = 80 << 30
    return crowd, alone, failures(engine, jobs(20))


@pytest.mark.parametrize("format", FORMATS)
def test_when_memory_runs_out_jobs_run_in_smaller_pools_and_only_one_that_cannot_fit_fails(card, format):
    with process(card) as call:
        assert call(squeezed, exported(WIDE, format)) == ([], ["too_large"], [])
    assert card.state.refusals and card.faults() == []


def test_two_models_share_a_small_card_evenly(tmp_path, store):
    card = Card(tmp_path / "card", "T4", mib=4096)
    for format in FORMATS:
        add_model(store, format, exported(WIDE, format))
    with serve(card, store) as server:
        assert recorded(server) == set(FORMATS)
        smaller, larger = sorted(size for size in card.tenants.values() if size)
        assert larger < 1.5 * smaller
        for options in ({}, {"num_beams": 4}, {"do_sample": True}):
            for name in FORMATS:
                body = {"model": name, "input": ["Hello!"] * 64, **options}
                assert server.http.post("/v1/generate", json=body).status_code == 200
    assert card.state.refusals == 0


def test_a_model_that_finds_no_room_on_the_card_evicts_an_idle_one(tmp_path, store):
    card = Card(tmp_path / "card", "A10", mib=1400)  # a model counts as 768 MiB and four thirds of its `memory`
    for name in "ab":
        add_model(store, name, exported("t5"), "memory: 256MiB")
    with serve(card, store, "--load", "on_demand") as server:
        holders = []
        for name in "ab":
            assert server.http.post("/v1/generate", json=SHORT | {"model": name}).status_code == 200
            holders.append({pid for pid, size in card.tenants.items() if size})
        assert [(each["model"], each["reason"]) for each in server.events("model evicted")] == [("a", "memory")]
        assert describe(server, "b")["engine"] == "static"
        wait_for(lambda: not holders[0] & card.tenants.keys(), "the evicted model's memory")
