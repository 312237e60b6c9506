"""For each task that can be scored: how an example asks for it, and what of its reply is compared."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqserve.contracts import tensors
from seqserve.errors import InvalidRequest
from seqserve.evaluation import metrics
from seqserve.evaluation.metrics import Metric


class Answer(NamedTuple):
    output: Any  # in the form that `Scorable.expected` gives
    is_flagged: bool = False


class Scorable(NamedTuple):
    task: str
    marks: tuple[str, ...]  # fields, any of which shows that an example is for this task
    metrics: Callable[[Sequence[Any]], list[Metric]]
    expected: Callable[[Any], Any]  # from a reference as it is written. Raises InvalidRequest
    answer: Callable[[Any, Any], Answer]  # from a reply and the reference as it is written. Raises InvalidRequest
    implied: Callable[[Any], dict[str, Any]] = lambda reference: {}  # fields that an example may leave out


def _text(reference: Any) -> str:
    if not isinstance(reference, str):
        raise InvalidRequest("Its `reference` must be one text.")
    return reference


def _only(results: Sequence[Any]) -> Answer:
    if len(results) != 1:
        raise InvalidRequest("An example has one input and one reference; put each on a line of its own.")
    return Answer(results[0].text, bool(results[0].warnings))


def _numbers(reference: Any) -> np.ndarray:
    try:
        parts = reference.values() if isinstance(reference, dict) else [reference]
        return np.concatenate([np.array(part, np.float64).ravel() for part in parts])
    except (ValueError, TypeError, OverflowError):
        raise InvalidRequest("Its `reference` must be numbers in nested lists, or such lists by output name.") from None


def _fitted(values: Sequence[Any], reference: Any, is_flagged: bool) -> Answer:
    try:
        output = np.concatenate([np.array(each, np.float64).ravel() for each in values])
    except ValueError:
        raise InvalidRequest("Only outputs of numbers can be scored; name those in `reference`.") from None
    if output.size != (size := _numbers(reference).size):
        raise InvalidRequest(f"The model gives {output.size} numbers, and the `reference` has {size}.")
    return Answer(output, is_flagged or not np.isfinite(output).all())


def _predicted(reply: Any, reference: Any) -> Answer:
    names = list(reference if isinstance(reference, dict) else reply.outputs)
    if not reply.outputs.keys() >= set(names) or (names[1:] and not isinstance(reference, dict)):
        raise InvalidRequest(f"The `reference` must name outputs among {', '.join(reply.outputs)}.")
    return _fitted([tensors.to_array(reply.outputs[name]) for name in names], reference, bool(reply.warnings))


def _forecast(reply: Any, reference: Any) -> Answer:
    forecasts = reply.forecasts
    return _fitted([each.values for each in forecasts], reference, any(each.warnings for each in forecasts))


def _horizon(reference: Any) -> dict[str, Any]:
    """As many steps as the reference has, for one series or for each."""
    return {"horizon": np.shape(reference)[-1]} if np.ndim(reference) else {}


SCORABLE = [
    Scorable("predict", ("inputs",), metrics.for_numbers, _numbers, _predicted),
    Scorable("forecast", ("series",), metrics.for_numbers, _numbers, _forecast, _horizon),
    Scorable("transcribe", ("file",), metrics.for_speech, _text, lambda reply, _: _only([reply])),
    Scorable("generate", ("input", "input_ids"), metrics.for_text, _text, lambda reply, _: _only(reply.outputs)),
    Scorable("translate", ("target",), metrics.for_text, _text, lambda reply, _: _only(reply.translations)),
    Scorable("summarize", ("text",), metrics.for_text, _text, lambda reply, _: _only(reply.summaries)),
]
