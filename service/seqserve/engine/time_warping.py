"""From cross-attention to each token's place in the source, by the method of Whisper and of transformers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_MEDIAN_WIDTH_POSITIONS = 7


def first_positions(attention: NDArray[np.float32]) -> list[int]:
    """Where the best path that never runs backwards enters each row of `attention`, [heads, target, source]."""
    scores = sum(_smoothed(head) for head in attention)
    return _warp(-np.asarray(scores, np.float64))


def _smoothed(head: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much more than the other tokens each attends to a position, with brief peaks taken out."""
    standard = (head - head.mean(0)) / np.maximum(head.std(0), np.finfo(np.float32).tiny)
    reach = _MEDIAN_WIDTH_POSITIONS // 2
    if head.shape[1] <= reach:
        return np.asarray(standard)
    around = sliding_window_view(np.pad(standard, ((0, 0), (reach, reach)), "reflect"), _MEDIAN_WIDTH_POSITIONS, 1)
    return np.sort(around)[:, :, reach]


def _warp(costs: NDArray[np.float64]) -> list[int]:
    """Dynamic time warping, a row at a time: a path comes from the row above, and then runs along its own."""
    above = np.full(costs.shape[1] + 1, np.inf)  # the least cost of a path to each cell, after a column for the start
    above[0] = 0
    choices = []
    for row in costs:
        totals, is_diagonal = row.cumsum(), above[:-1] < above[1:]
        entering = np.minimum(above[:-1], above[1:]) - (totals - row)
        choices.append((entering, is_diagonal))
        above = np.append(np.inf, totals + np.minimum.accumulate(entering))
    entries, last = [], costs.shape[1] - 1
    for entering, is_diagonal in reversed(choices):
        entries.append(entry := int(entering[: last + 1].argmin()))
        last = entry - int(is_diagonal[entry])
    return entries[::-1]
