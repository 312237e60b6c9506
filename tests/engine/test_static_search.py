"""The static engine's search where candidates tie, are forced or run out, against the dynamic engine's."""

import pytest

from seqserve.contracts.messages import GenerateJob, Search
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.store.manifest import Manifest
from tests.engine.test_search import sources
from tests.support import static
from tests.support.checkpoints import exported
from tests.support.engine import answers, decoder

PLACES = ["cpu", "imitated", pytest.param("cuda", marks=pytest.mark.gpu)]


def engines(place, **changes):
    folder = exported("t5")
    generation = Manifest.read(folder).generation.model_copy(update=changes)
    return static.engine(folder, place, generation=generation), ContinuousEngine(decoder(folder), generation, 1 << 30)


def all_but(*tokens):
    return [[token] for token in range(Manifest.read(exported("t5")).vocabulary_size) if token not in tokens]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "case", ["many ends", "many forced last", "forced ends in a prefix", "two tokens", "one token"]
)
def test_hypotheses_and_log_probabilities_equal_the_dynamic_engines(case, place):
    changes = {
        "many ends": {"ends": list(range(1, 60, 3))},
        "many forced last": {"forced_last": [7, 1, 5], "forced_first": 9},
        "forced ends in a prefix": {"ends": [1, 14], "forced_last": [1]},
        "two tokens": {"banned": all_but(1, 9)},
        "one token": {"banned": all_but(9)},
    }[case]
    searches = [Search(cap, num_beams=width, num_return_sequences=width) for cap in (1, 2, 7) for width in (1, 2, 5)]
    cases = [(text, each, prefix) for text in sources("t5", 2) for each in searches for prefix in ([], [14, 9])]
    jobs = [GenerateJob(n, text, each, prefix=prefix, scores=True) for n, (text, each, prefix) in enumerate(cases)]
    found, expected = (answers(engine, jobs, apart=1) for engine in engines(place, **changes))
    for job in jobs:
        for ours, theirs in zip(found[job.id].hypotheses, expected[job.id].hypotheses, strict=True):
            assert (ours.tokens, ours.finish_reason) == (theirs.tokens, theirs.finish_reason)
            assert ours.log_probs == pytest.approx(theirs.log_probs, abs=1e-3)


@pytest.mark.parametrize("place", PLACES)
def test_a_search_with_every_token_banned_has_one_answer_marked_impossible(place):
    job = GenerateJob(0, sources("t5")[0], Search(4, num_beams=3, num_return_sequences=3), prefix=[9], scores=True)
    [only] = answers(engines(place, banned=all_but())[0], [job])[0].hypotheses
    assert (only.tokens[0], only.log_probs[:2]) == (9, [0, -1e9])
    assert max(only.tokens) < Manifest.read(exported("t5")).vocabulary_size
