"""Versions side by side: their scores, whether they differ by more than chance, and where they differ most."""

from typing import Any

import numpy as np

from seqserve.evaluation import metrics
from seqserve.evaluation.suite import Result, Suite

Json = dict[str, Any]

_SIGNIFICANCE = 0.05
_MAX_SHOWN_CHARS = 300


def build(model: str, suite: Suite, results: dict[str, Result], shown: int) -> Json:
    """Each later version is compared with the first."""
    first, *others = results
    versions = [
        {
            "version": version,
            "evaluation": result.scores,
            "examples_per_second": len(result.answers) / result.seconds,
            "flagged": sum(each.is_flagged for each in result.answers) / len(result.answers),
            "errors": [{"line": line, "error": error} for line, error in sorted(result.errors.items())],
        }
        for version, result in results.items()
    ]
    comparisons = [_compare(suite, {first: results[first], other: results[other]}, shown) for other in others]
    about = {"model": model, "task": suite.scorable.task, "examples": len(suite.examples)}
    return about | {"versions": versions, "comparisons": comparisons}


def as_text(report: Json, suite: Suite) -> str:
    rows = [["Version", *(each.title for each in suite.metrics), "Examples/s", "Flagged", "Unanswered"]]
    for each in report["versions"]:
        figures = map(_figure, (*each["evaluation"].values(), each["examples_per_second"]))
        rows.append([each["version"], *figures, f"{each['flagged']:.1%}", str(len(each["errors"]))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{report['model']}: {report['task']}, {report['examples']} examples", ""]
    lines += ["  ".join(map(str.rjust, row, widths)) for row in rows]
    for each in report["versions"]:
        for first in each["errors"][:1]:
            lines += ["", f"Version {each['version']} did not answer line {first['line']}: {first['error']}"]
    for each in report["comparisons"]:
        lines += ["", _conclusion(each, suite.metrics[0].title)]
        for example in each["most_different"]:
            lines += ["", f"Line {example['line']}, {suite.metrics[0].title} {_figure(example['difference'], '+')}"]
            texts = {"input": example["input"], "reference": example["reference"]}
            texts |= {f"version {version}": output for version, output in example["outputs"].items()}
            lines += [f"  {name:<11} {_one_line(value)}" for name, value in texts.items()]
    return "\n".join(lines)


def _compare(suite: Suite, pair: dict[str, Result], shown: int) -> Json:
    metric = suite.metrics[0]
    (baseline, old), (version, new) = pair.items()
    before, after = old.counts[metric.name], new.counts[metric.name]
    changed = np.flatnonzero((before != after).any(axis=1)).tolist()
    gaps = {index: metric.score(after[index]) - metric.score(before[index]) for index in changed}
    difference, p_value = new.scores[metric.name] - old.scores[metric.name], metrics.p_value(metric, before, after)
    most_different = []
    for index in sorted(gaps, key=lambda index: -abs(gaps[index]))[:shown]:
        example = suite.examples[index]
        given = next(example.fields[name] for name in ("text", *suite.scorable.marks) if name in example.fields)
        most_different.append(
            {
                "line": example.line,
                "difference": float(gaps[index]),
                "input": str(given) if "file" in example.fields else given,
                "reference": example.reference,
                "outputs": {name: _plain(result.answers[index].output) for name, result in pair.items()},
            }
        )
    return {
        "baseline": baseline,
        "version": version,
        "metric": metric.name,
        "difference": difference,
        "is_better": difference != 0 and (difference > 0) == metric.higher_is_better,
        "p_value": p_value,
        "is_significant": p_value < _SIGNIFICANCE,
        "changed": len(changed),
        "most_different": most_different,
    }


def _conclusion(comparison: Json, title: str) -> str:
    version, baseline, changed = comparison["version"], comparison["baseline"], comparison["changed"]
    if not changed:
        return f"Version {version} scores the same as version {baseline} on every example."
    facts = f"{title} {_figure(comparison['difference'], '+')}, p = {comparison['p_value']:.2g}"
    if comparison["is_significant"]:
        verdict = f"is {'better' if comparison['is_better'] else 'worse'} than version {baseline} by more than chance"
    else:
        verdict = f"differs from version {baseline} by no more than chance could give"
    return f"Version {version} {verdict} ({facts}). Examples with another score: {changed}."


def _plain(output: Any) -> Any:
    return output if isinstance(output, str) else [each if np.isfinite(each) else None for each in output.tolist()]


def _figure(value: float, sign: str = "") -> str:
    return f"{value:{sign}.2f}" if 0.1 <= abs(value) < 1e6 or not value else f"{value:{sign}.3g}"


def _one_line(value: Any) -> str:
    """Control characters are spelt out, so that a text cannot steer the terminal."""
    text = str(value)
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:_MAX_SHOWN_CHARS])
    return shown + "…" * (len(text) > _MAX_SHOWN_CHARS)
