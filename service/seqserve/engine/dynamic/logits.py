"""From a step's logits to a few candidates for each row. The logits stay on their device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqserve.contracts.messages import Search
from seqserve.engine.dynamic.pool import Ranked
from seqserve.runtimes.arrays import ArrayOps
from seqserve.runtimes.graph import Array

Visit = tuple[int, Callable[[Array, ArrayOps], None]]  # a row, and a function of all its logits


class Penalty(NamedTuple):
    row: int
    tokens: list[int]
    factor: float


class Draw(NamedTuple):
    row: int
    search: Search
    uniform: float


@dataclass
class LogitsQuery:
    """What the searches ask of one step's logits, by row."""

    readers: list[Visit] = field(default_factory=list)  # see the logits as the model gave them
    rules: list[Visit] = field(default_factory=list)  # edit them after the bans
    banned: list[tuple[int, int]] = field(default_factory=list)  # row, token
    penalties: list[Penalty] = field(default_factory=list)
    normalized: list[int] = field(default_factory=list)  # values become log-probabilities of the model itself
    renormalized: list[int] = field(default_factory=list)  # or of what bans and penalties leave
    best: list[int] = field(default_factory=list)
    top: list[int] = field(default_factory=list)
    top_count: int = 0
    draws: list[Draw] = field(default_factory=list)
    given: list[tuple[int, int]] = field(default_factory=list)  # row, token

    @property
    def needs_logits(self) -> bool:
        """Whether the query needs whole rows of logits, rather than only each row's top tokens."""
        return any((self.readers, self.rules, self.banned, self.penalties, self.renormalized, self.draws, self.given))


@dataclass
class Selection:
    """The answer to a `LogitsQuery`, by row."""

    chosen: dict[int, tuple[int, float]] = field(default_factory=dict)  # token and value: best, drawn or given
    top: dict[int, tuple[list[int], list[float]]] = field(default_factory=dict)


def from_ranked(ranked: Ranked, query: LogitsQuery) -> Selection:
    values, tokens = (each.tolist() for each in ranked)
    chosen = {row: (tokens[row][0], values[row][0]) for row in query.best}
    return Selection(chosen, {row: (tokens[row], values[row]) for row in query.top})


def select(logits: Array, query: LogitsQuery, arrays: ArrayOps) -> Selection:
    def rows_of(rows: list[int]) -> tuple[Array, list[int]]:
        if len(rows) == len(logits):
            return logits, list(range(len(logits)))
        return logits[arrays.upload(np.array(rows))], rows

    def normalize(rows: list[int]) -> None:
        if rows:
            part, rows = rows_of(rows)
            arrays.log_softmax(part)
            if part is not logits:
                logits[arrays.upload(np.array(rows))] = part

    found = Selection()
    for row, read in query.readers:
        read(logits[row], arrays)
    normalize(query.normalized)
    for row, tokens, factor in query.penalties:
        columns = arrays.upload(np.array(tokens))
        values = logits[row, columns]
        logits[row, columns] = arrays.xp.where(values < 0, values * factor, values / factor)
    if query.banned:
        logits[tuple(arrays.upload(np.array(query.banned).T))] = -math.inf
    for row, rule in query.rules:
        rule(logits[row], arrays)
    normalize(query.renormalized)

    if query.top:
        part, rows = rows_of(query.top)
        values, columns = arrays.top(part, min(query.top_count, logits.shape[1]))
        found.top = dict(zip(rows, zip(columns.tolist(), values.tolist(), strict=True), strict=True))
    chosen = query.given + [(draw.row, _sample(logits, draw, arrays)) for draw in query.draws]
    if query.best:
        best = logits.argmax(1).tolist()
        chosen += [(row, best[row]) for row in query.best]
    if chosen:
        values = logits[tuple(arrays.upload(np.array(chosen).T))].tolist()
        found.chosen = {row: (token, value) for (row, token), value in zip(chosen, values, strict=True)}
    return found


def _sample(logits: Array, draw: Draw, arrays: ArrayOps) -> int:
    """Temperature, then top-k, then top-p, as in transformers."""
    search, values, tokens = draw.search, logits[draw.row], None
    if search.top_k or search.top_p < 1:
        count = min(search.top_k or len(values), len(values))
        values, tokens = (part[0] for part in arrays.top(values[None], count))
    values = arrays.xp.asarray(values, dtype=arrays.xp.float64)
    weights = arrays.xp.exp((values - values.max()) / max(search.temperature, 1e-30))
    totals = weights.cumsum(0)
    last = min(int((totals < search.top_p * totals[-1]).sum()), len(totals) - 1)
    index = min(int((totals <= draw.uniform * totals[last]).sum()), last)
    return index if tokens is None else int(tokens[index])
