"""Pairing two lists of texts that are in the same order, where either may have items that the other lacks."""

from collections.abc import Sequence

_MAX_PAIRS = 40_000  # that are compared
_MAX_COMPARED_CHARS = 300


def similarity(one: str, other: str) -> float:
    """The share of character trigrams that they have in common, from 0 to 1."""
    return _dice(_trigrams(one), _trigrams(other))


def pairs(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """From positions in `new` to those in `old`, as alike as can be. Each of the shorter list gets a partner."""
    if len(old) * len(new) > _MAX_PAIRS:
        return {}
    grams = list(map(_trigrams, new))
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]  # [i][j] is for old[:i] and new[:j]
    for i, own in enumerate(map(_trigrams, old)):
        for j, other in enumerate(grams):
            best[i + 1][j + 1] = max(best[i][j + 1], best[i + 1][j], best[i][j] + 1 + _dice(own, other))
    found, i, j = {}, len(old), len(new)
    while i and j:
        if best[i][j] == best[i][j - 1]:
            j -= 1
        elif best[i][j] == best[i - 1][j]:
            i -= 1
        else:
            i, j = i - 1, j - 1
            found[j] = i
    return found


def _trigrams(text: str) -> set[str]:
    padded = f" {text[:_MAX_COMPARED_CHARS].casefold()} "
    return {padded[at : at + 3] for at in range(len(padded) - 2)}


def _dice(one: set[str], other: set[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other) or 1)
