"""Reranking: where a translation has no words for one of its sentence's inline elements, another beam often has."""

from collections.abc import Callable

from seqserve.text.checking.repairs import Repair
from seqserve.text.steps import Beams, Candidates, Steps

MIN_SIMILARITY = 0.5  # an element is found in a translation if they share half of their character trigrams
_MAX_WORDS = 80


def choose(text: str, best: Candidates, similarities: Callable[[str], list[float]], repair: Repair) -> Steps:
    """If an element is not found in `best`, the beam that is most like all the elements and adds no fault."""
    if len(text.split()) > _MAX_WORDS or min(similarities(best.texts[0]), default=1) >= MIN_SIMILARITY:
        return best
    [beams] = yield [Beams(text)]
    others = repair.as_good(best, [] if beams.faults else beams.texts)
    return max([best, *others], key=lambda translation: sum(similarities(translation.texts[0])))
