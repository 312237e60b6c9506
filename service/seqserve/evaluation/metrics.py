"""The metrics. Each turns an example into counts that add up over a set, and their sums into a score."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # scripts with no spaces
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+", regex.VERSION1)
_TRIALS = 2000


class Metric(NamedTuple):
    name: str
    title: str
    higher_is_better: bool
    tally: Callable[[Sequence[Any], Sequence[Any]], Any]  # (outputs, references) -> [examples, counts]
    score: Callable[[np.ndarray], float]  # of the counts' sums


def for_text(references: Sequence[str]) -> list[Metric]:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    def wrapped(name: str, title: str, metric: Any) -> Metric:
        # No public method gives chrF's counts, which `p_value` needs. sacreBLEU's own test cannot stand in: it
        # counts no ties, so a difference on a single example would always be more than chance.
        return Metric(
            name,
            title,
            True,
            lambda outputs, expected: metric._extract_corpus_statistics(outputs, [expected]),
            lambda sums: float(metric._compute_score_from_stats(sums.tolist()).score),
        )

    bleu = BLEU(tokenize=_bleu_tokenizer("".join(references)), force=True)
    return [wrapped("chrf", "chrF", CHRF()), wrapped("bleu", "BLEU", bleu)]


def for_speech(references: Sequence[str]) -> list[Metric]:
    return [Metric("wer", "WER %", False, _word_errors, lambda sums: 100 * sums[0] / max(sums[1], 1))]


def for_numbers(references: Sequence[np.ndarray]) -> list[Metric]:
    """The first is the absolute error as a percentage of the references' size, so that its points need no unit."""
    return [
        Metric("wape", "WAPE %", False, _errors, lambda sums: 100 * sums[0] / (sums[2] or max(sums[3], 1))),
        Metric("mae", "MAE", False, _errors, lambda sums: sums[0] / max(sums[3], 1)),
        Metric("rmse", "RMSE", False, _errors, lambda sums: math.sqrt(max(sums[1], 0) / max(sums[3], 1))),
    ]


def p_value(metric: Metric, first: np.ndarray, second: np.ndarray) -> float:
    """How often chance gives as large a difference, by paired approximate randomisation over two versions' counts."""
    random, differences = np.random.default_rng(0), (second - first)[(first != second).any(axis=1)]
    sums = first.sum(axis=0), second.sum(axis=0)

    def gap(swapped: np.ndarray) -> float:
        return abs(metric.score(sums[0] + swapped) - metric.score(sums[1] - swapped))

    observed = gap(np.zeros_like(sums[0])) * (1 - 1e-9)  # so that rounding does not break a tie
    as_large = sum(gap(random.integers(2, size=len(differences)) @ differences) >= observed for _ in range(_TRIALS))
    return (int(as_large) + 1) / (_TRIALS + 1)


def _bleu_tokenizer(text: str) -> str:
    """The default finds words by their spaces."""
    unspaced, han = (len(regex.findall(f"[{script}]", text)) for script in (_UNSPACED, r"\p{Han}"))
    if 3 * unspaced < len(text) or not text:
        return "13a"
    return "zh" if han > 0.95 * unspaced else "char"


def _word_errors(outputs: Sequence[str], references: Sequence[str]) -> list[tuple[int, int]]:
    """Letter case and punctuation do not count. In a script with no spaces, each character is a word."""

    def words(text: str) -> list[str]:
        return [word for each in _WORD.findall(text.casefold().replace("’", "'")) if (word := each.strip("'"))]

    pairs = ((words(output), words(reference)) for output, reference in zip(outputs, references, strict=True))
    return [(_edit_distance(got, wanted), len(wanted)) for got, wanted in pairs]


def _edit_distance(got: list[str], wanted: list[str]) -> int:
    targets, steps = np.array(wanted, object), np.arange(len(wanted) + 1)
    row = steps
    for word in got:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (targets != word))])
        row = np.minimum.accumulate(row - steps) + steps  # insertions
    return int(row[-1])


def _errors(outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> list[list[float]]:
    """Absolute errors, squared errors, the references' sizes and their number.

    A null in a reference is left out, and an output that is not finite counts as 0.
    """
    counts = []
    for output, reference in zip(outputs, references, strict=True):
        known = np.isfinite(reference)
        error = np.abs(np.where(np.isfinite(output), output, 0) - reference)[known].clip(max=1e100)
        counts.append([error.sum(), np.square(error).sum(), np.abs(reference[known]).sum(), known.sum()])
    return counts
