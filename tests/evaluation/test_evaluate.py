"""`seqserve evaluate` and its metrics."""

import json

import numpy as np
import pytest
import sacrebleu

from seqserve.cli import evaluate
from seqserve.errors import InvalidRequest, NotFound
from seqserve.evaluation import metrics
from tests.support.checkpoints import SENTENCES, add_model, reference


def scores(kind, outputs, references):
    return {each.name: each.score(np.sum(each.tally(outputs, references), axis=0)) for each in kind(references)}


def generated(family):
    model, tokenizer = reference(family)
    ids = model.generate(**tokenizer(SENTENCES, return_tensors="pt", padding=True), max_new_tokens=12)
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SEQSERVE_WORKERS", "1")
    add_model(tmp_path, "t5", "m")
    add_model(tmp_path, "flan-t5", "m", version=2)
    (tmp_path / "m/model.yaml").write_text("versions: [2]")

    def run(references, **options):
        (tmp_path / ".in").write_text("\r\n".join(SENTENCES) + "\r\n", encoding="utf-8-sig")
        (tmp_path / ".out").write_text("\n".join(references))
        capsys.readouterr()
        evaluate.command("m", input=tmp_path / ".in", reference=tmp_path / ".out", store=str(tmp_path), **options)
        return capsys.readouterr().out

    return run


def test_versions_get_sacrebleus_scores_for_transformers_outputs(run):
    right, other = generated("t5"), generated("flan-t5")
    report = json.loads(run(right, stated=["max_new_tokens=12"], as_json=True, show=2))
    for found, outputs in zip(report["versions"], (right, other), strict=True):
        expected = {"chrf": sacrebleu.corpus_chrf(outputs, [right]), "bleu": sacrebleu.corpus_bleu(outputs, [right])}
        assert found["evaluation"] == pytest.approx({name: each.score for name, each in expected.items()})
    [comparison] = report["comparisons"]
    assert (comparison["is_significant"], comparison["is_better"]) == (True, False)
    worst, _ = comparison["most_different"]
    assert worst["outputs"] == {"1": right[worst["line"] - 1], "2": other[worst["line"] - 1]}


def test_mistakes_are_named_before_a_model_loads(run):
    with pytest.raises(InvalidRequest, match=r"12 lines and \.out has 11"):
        run(SENTENCES[1:])
    with pytest.raises(NotFound, match="no version '3'; it has 1, 2"):
        run(SENTENCES, versions="1, 3")
    with pytest.raises(InvalidRequest, match=r"Line 1 .* did you mean 'num_beams'"):
        run(SENTENCES, stated=["num_beam=2"])


@pytest.mark.parametrize(
    ("output", "right", "rate"),
    [
        ("It’s a CAT, sir!", "it's a cat sir", 0),
        ("the cat sat on on mat now", "the black cat sat on the mat", 100 * 3 / 7),
        ("", "two words", 100),
        ("今天天气好", "今天天气很好。", 100 / 6),
    ],
)
def test_the_word_error_rate_counts_the_fewest_edits(output, right, rate):
    assert scores(metrics.for_speech, [output], [right]) == {"wer": pytest.approx(rate)}


def test_bleu_finds_words_in_chinese():
    outputs, right = ["今天的天气非常好"], ["今天的天气很好"]
    expected = sacrebleu.corpus_bleu(outputs, [right], tokenize="zh").score
    assert scores(metrics.for_text, outputs, right)["bleu"] == pytest.approx(expected)


def test_a_numeric_error_skips_unknown_references_and_counts_nan_as_zero():
    found = scores(metrics.for_numbers, [np.array([7, np.nan, 5])], [np.array([10, -4, np.nan])])
    assert found == pytest.approx({"wape": 50, "mae": 3.5, "rmse": 12.5**0.5})


@pytest.mark.parametrize(("worse", "exact"), [(0, 1), (1, 1), (3, 2 / 2**3), (6, 2 / 2**6)])
def test_the_p_value_is_that_of_a_sign_test_where_all_differences_are_equal(worse, exact):
    first, second = np.tile([0.0, 5], (20, 1)), np.tile([0.0, 5], (20, 1))
    second[:worse, 0] = 1
    assert metrics.p_value(metrics.for_speech([])[0], first, second) == pytest.approx(exact, abs=0.02)
