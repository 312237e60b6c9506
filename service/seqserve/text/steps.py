"""A translation as a generator: it yields texts for the model, is sent the model's outputs, and returns the result."""

from collections.abc import Generator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from seqserve.text.checking.faults import Fault


class Candidates(NamedTuple):
    """An n-best list of translations."""

    texts: list[str]  # best first
    faults: frozenset[Fault] = frozenset()  # of the best


class Beams(str):
    """A text of which the model is to give several translations, whatever the request's options."""


Steps = Generator[list[str], list[Candidates], Candidates]


def advance(steps: Steps, outputs: list[Candidates] | None = None) -> list[str] | Candidates:
    """The next texts for the model, or the result. The first call is given no outputs."""
    try:
        return next(steps) if outputs is None else steps.send(outputs)
    except StopIteration as stop:
        result: Candidates = stop.value
        return result


def side_by_side(running: Sequence[Steps]) -> Generator[list[str], list[Candidates], list[Candidates]]:
    """Run several translations together, so that each step asks the model for all of their texts."""
    states = [advance(steps) for steps in running]
    while asking := {index: state for index, state in enumerate(states) if isinstance(state, list)}:
        outputs = iter((yield list(chain(*asking.values()))))
        for index, texts in asking.items():
            states[index] = advance(running[index], list(islice(outputs, len(texts))))
    return [state for state in states if isinstance(state, Candidates)]


def join(results: Sequence[Candidates]) -> Candidates:
    """Concatenate the results; one with fewer alternatives than the others repeats its best."""
    ranks = range(max((len(result.texts) for result in results), default=1))
    return Candidates(
        ["".join(result.texts[rank if rank < len(result.texts) else 0] for result in results) for rank in ranks],
        frozenset().union(*(result.faults for result in results)),
    )
