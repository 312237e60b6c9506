"""What a job may ask about single tokens, against transformers."""

import pytest
import torch

from seqserve.contracts.messages import GenerateJob, ScoreJob, Search
from tests.engine.test_search import generate, sources
from tests.support.checkpoints import reference
from tests.support.engine import answers


@pytest.mark.parametrize("options", [{}, {"num_beams": 4, "num_return_sequences": 3}], ids=str)
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_each_token_has_the_transition_score_of_transformers(either, family, options):
    options, source = options | {"max_new_tokens": 10, "min_new_tokens": 4}, sources(family)[1]
    found = answers(either(family), [GenerateJob(0, source, Search(**options), scores=True)])[0]
    _, output = generate(family, source, **options)
    beams = getattr(output, "beam_indices", None)
    steps = reference(family)[0].compute_transition_scores(output.sequences, output.scores, beams, beams is None)
    for hypothesis, expected in zip(found.hypotheses, steps.tolist(), strict=True):
        assert hypothesis.log_probs == pytest.approx(expected[: len(hypothesis.tokens)], abs=1e-3)


@pytest.mark.parametrize("num_beams", [1, 4])
def test_a_jobs_banned_tokens_bind_that_job_alone(either, num_beams):
    source, options = sources("t5")[0], {"max_new_tokens": 12, "min_new_tokens": 6, "num_beams": num_beams}
    (free,), _ = generate("t5", source, **options)
    banned = [free[:2], free[1:4], [free[4]]]
    jobs = [GenerateJob(0, source, Search(**options), banned=banned), GenerateJob(1, source, Search(**options))]
    found = answers(either("t5"), jobs)
    (expected,), _ = generate("t5", source, bad_words_ids=banned, **options)
    assert found[0].hypotheses[0].tokens == expected != free == found[1].hypotheses[0].tokens


@pytest.mark.parametrize("count", [3, 4])
def test_several_targets_of_one_source_are_each_scored_as_by_teacher_forcing(either, count):
    source, *targets = sources("t5", count + 1)
    found = answers(either("t5"), [ScoreJob(0, source, targets[0], others=targets[1:])])[0]
    expected = []
    for target in targets:
        logits = reference("t5")[0](torch.tensor([source]), labels=torch.tensor([target])).logits[0]
        expected += logits.log_softmax(1)[range(len(target)), target].tolist()
    assert found.log_probs == pytest.approx(expected, abs=1e-3)
