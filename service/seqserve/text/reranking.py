"""Where a translation has no words that fit one of its sentence's elements, another beam often has."""

from collections.abc import Callable

from seqserve.text.checking.repairs import Repair
from seqserve.text.steps import Beams, Candidates, Steps

GOOD_FIT = 10.0  # on the scale of splitting/alignment.py; a third of sentences with elements have one below it
_RANK = 0.2  # what it costs to be the next beam
_MAX_WORDS = 80


def choose(text: str, best: Candidates, fits: Callable[[str], list[float]], repair: Repair) -> Steps:
    """`fits` says how well a translation suits each element. The choice never has a fault that `best` lacks."""
    found = fits(best.texts[0]) if len(text.split()) <= _MAX_WORDS else []
    if min(found, default=GOOD_FIT) >= GOOD_FIT:
        return best
    [beams] = yield [Beams(text)]
    chosen, highest = best, sum(found)
    for rank, other in enumerate(repair.as_good(best, [] if beams.faults else beams.texts)):
        if len(own := fits(other.texts[0])) == len(found) and (score := sum(own) - _RANK * rank) > highest:
            chosen, highest = other, score
    return chosen
