"""Every decoding option, against `transformers.generate`."""

import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch

from seqserve.contracts.messages import GenerateJob, ScoreJob, Search
from tests.support.checkpoints import SENTENCES, exported, reference
from tests.support.engine import answers, decoder, reports

OPTIONS = [
    {},
    {"max_new_tokens": 1},
    {"max_new_tokens": 3, "num_beams": 2},
    {"min_new_tokens": 12},
    {"min_new_tokens": 12, "num_beams": 3},
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.6, "num_beams": 4},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2, "num_beams": 4},
    {"num_beams": 4, "num_return_sequences": 4},
    {"num_beams": 4, "num_return_sequences": 2, "early_stopping": True},
    {"num_beams": 5, "num_return_sequences": 3, "early_stopping": "never", "length_penalty": 2.0},
    {"num_beams": 3, "length_penalty": -1.0},
    {"num_beams": 7, "num_return_sequences": 7, "length_penalty": 0.0},
    {"num_beams": 8},
]
_GENERATED = {}


def sources(family, count=4):
    return [reference(family)[1](text).input_ids for text in SENTENCES[:count]]


def generate(family, source, prefix=(), **options):
    """The sequences, as the engine gives them, and all that transformers returned."""
    key = repr((family, source, prefix, options))
    if key not in _GENERATED:  # each engine asks for it
        _GENERATED[key] = _generate(family, source, prefix, **options)
    return _GENERATED[key]


def _generate(family, source, prefix, **options):
    model = reference(family)[0]
    config = model.generation_config
    if prefix:
        lead = [config.decoder_start_token_id, config.forced_bos_token_id, *prefix]
        options["decoder_input_ids"] = torch.tensor([[token for token in lead if token is not None]])
    output = model.generate(torch.tensor([source]), return_dict_in_generate=True, output_scores=True, **options)
    return _trimmed(output.sequences, model), output


def _trimmed(sequences, model):
    """Without the start token or padding."""
    end = model.generation_config.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in sequences[:, 1:].tolist()]


@cache
def batch_from_transformers(family, **options):
    """The tokens and the scores of each source's hypotheses. One call for all sources is four times as fast."""
    model, tokenizer = reference(family)
    batch = tokenizer(SENTENCES[:4], padding=True, return_tensors="pt")
    output = model.generate(**batch, return_dict_in_generate=True, output_scores=True, **options)
    sequences = _trimmed(output.sequences, model)
    if "num_beams" in options:
        scores = output.sequences_scores.tolist()
    else:
        steps = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
        scores = [row[: len(tokens)].mean().item() for row, tokens in zip(steps, sequences, strict=True)]
    return sequences, scores


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("family", ["t5", "bart", "marian"])
def test_tokens_and_scores_equal_transformers(either, family, options):
    options = {"max_new_tokens": 16} | options
    jobs = [GenerateJob(i, source, Search(**options), scores=True) for i, source in enumerate(sources(family))]
    found = answers(either(family), jobs, apart=2)
    hypotheses = [each for job in jobs for each in found[job.id].hypotheses]
    expected, scores = batch_from_transformers(family, **options)
    assert [each.tokens for each in hypotheses] == expected
    assert [each.score for each in hypotheses] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_prefix_is_continued_as_decoder_input_ids_are(either, family, num_beams):
    options = {"max_new_tokens": 10, "min_new_tokens": 2, "no_repeat_ngram_size": 2, "num_beams": num_beams}
    jobs = [GenerateJob(i, source, Search(**options), prefix=[9, 14, 9]) for i, source in enumerate(sources(family))]
    found = answers(either(family), jobs)
    for job in jobs:
        assert [found[job.id].hypotheses[0].tokens] == generate(family, job.source, job.prefix, **options)[0]


@pytest.mark.parametrize("num_beams", [1, 4])
def test_a_checkpoints_banned_tokens_are_never_generated(either, num_beams):
    source, options = sources("t5")[0], {"max_new_tokens": 12, "num_beams": num_beams}
    (free,), _ = generate("t5", source, min_new_tokens=6, **options)
    bans = {"banned": [free[1:3], [free[4]]], "banned_first": [free[0]]}
    found = answers(either("t5", **bans), [GenerateJob(0, source, Search(**options))])
    expected, _ = generate("t5", source, bad_words_ids=bans["banned"], begin_suppress_tokens=[free[0]], **options)
    assert [found[0].hypotheses[0].tokens] == expected != [free]


def test_an_end_token_forced_by_the_cap_is_a_length_finish(either):
    job = GenerateJob(0, sources("bart")[0], Search(max_new_tokens=4, min_new_tokens=4))
    (hypothesis,) = answers(either("bart"), [job])[0].hypotheses
    assert (hypothesis.tokens[-1], hypothesis.finish_reason) == (reference("bart")[1].eos_token_id, "length")


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_given_target_is_scored_as_by_teacher_forcing(either, family):
    texts = sources(family)
    jobs = [ScoreJob(i, source, target) for i, (source, target) in enumerate(zip(texts, reversed(texts), strict=True))]
    found = answers(either(family), jobs)
    for job in jobs:
        logits = reference(family)[0](torch.tensor([job.source]), labels=torch.tensor([job.target])).logits[0]
        expected = logits.log_softmax(1)[range(len(job.target)), job.target].tolist()
        assert found[job.id].log_probs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{"top_k": 0}, {"top_k": 3, "temperature": 2.0}, {"top_k": 0, "top_p": 0.6}, {"top_k": 9, "top_p": 0.8}]
)
def test_samples_follow_the_distribution_that_transformers_draws_from(either, options):
    options, source, draws = options | {"do_sample": True, "max_new_tokens": 1}, sources("t5")[0], 1600
    search = Search(num_return_sequences=16, **options)
    found = answers(either("t5"), [GenerateJob(i, source, search, seed=i) for i in range(draws // 16)])
    counts = Counter(each.tokens[0] for answer in found.values() for each in answer.hypotheses)
    for token, chance in enumerate(generate("t5", source, **options)[1].scores[0][0].softmax(0).tolist()):
        assert abs(counts[token] - draws * chance) <= 5 * math.sqrt(draws * chance) + 2 * (chance > 0)


@pytest.mark.parametrize("search", [Search(24, 12), Search(24, 12, num_beams=4), Search(24, 12, do_sample=True)])
def test_streamed_tokens_begin_the_final_ones(either, search):
    jobs = [GenerateJob(i, source, search, stream=True) for i, source in enumerate(sources("t5"))]
    streamed = {job.id: [] for job in jobs}
    for report in reports(either("t5"), jobs):
        for piece in report.streamed:
            streamed[piece.id] += piece.tokens
        for answer in report.answers:
            assert answer.hypotheses[0].tokens[: len(streamed[answer.id])] == streamed[answer.id]
    assert any(streamed.values())


@pytest.mark.parametrize("form", [0, 1, "native"])
def test_int8_logits_are_the_models_own_where_a_penalty_needs_them(form):
    model, source = reference("t5")[0], sources("t5")[0]
    expected = model(torch.tensor([source]), decoder_input_ids=torch.tensor([[0, 9]])).logits[0, 1].detach().numpy()
    pool = decoder(exported("t5", precision="int8"), form).pool(1)
    pool.add([source], [2])
    pool.step(np.array([0, 0]), np.array([0, 0]))
    shifted, absolute = pool.step(np.array([9, 9]), np.array([1, 1]), absolute=[1])
    assert absolute == pytest.approx(expected, abs=0.15 * float(expected.std()))
    assert abs(absolute.mean() - expected.mean()) < abs(shifted.mean() - expected.mean()) / 3
