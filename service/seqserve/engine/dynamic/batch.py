"""The searches that share a pool, and their one step."""

from collections.abc import Collection

import numpy as np

from seqserve.engine.dynamic.logits import LogitsQuery, Selection, from_ranked, select
from seqserve.engine.dynamic.pool import Decoder, Encoded, Extent, ForcingPool, Fork, Indices, RankingPool, SplitPool
from seqserve.engine.dynamic.search import Searcher, positions_for

_MAX_FORCED_ROWS = 64  # in one pass, over all its steps


class Batch:
    def __init__(self, decoder: Decoder, width: int, kind: object) -> None:
        self.kind = kind  # only jobs of one kind share a batch
        self.pool = decoder.pool(width)
        self.searchers: list[Searcher] = []
        self.rows = 0
        self.virtual_time = 0  # the cost of its steps so far; the batch with the lowest is stepped next
        self.split = self.pool if isinstance(self.pool, SplitPool) else None
        self._ranking = self.pool if isinstance(self.pool, RankingPool) else None
        self._forcing = self.pool if isinstance(self.pool, ForcingPool) and self.pool.can_force else None
        self._arrays = decoder.arrays
        self._width = width

    def reserved(self, newcomers: Collection[Searcher] = ()) -> int:
        """The bytes that the pool may come to hold if all these jobs run to their caps."""
        jobs = [searcher.job for searcher in (*self.searchers, *newcomers)]
        slots = sum(job.rows for job in jobs) // self._width
        source = max((len(job.source) for job in jobs), default=0)
        return self.pool.reserved(Extent(slots, source, max(map(positions_for, jobs), default=0)))

    def add(self, newcomers: list[Searcher], encoded: Encoded | None = None) -> None:
        copies = [searcher.job.rows // self._width for searcher in newcomers]
        if encoded and self.split:
            self.split.place(encoded, copies)
        else:
            self.pool.add([searcher.job.source for searcher in newcomers], copies)
        for searcher in newcomers:
            searcher.rows = list(range(self.rows, self.rows + searcher.job.rows))
            self.rows += searcher.job.rows
        self.searchers += newcomers

    def step(self) -> None:
        """One pass over the weights. It takes several steps if a few rows know their tokens, as in scoring."""
        most = max(_MAX_FORCED_ROWS // self.rows, 1) if self._forcing else 1
        inputs, positions = [[0]] * self.rows, [0] * self.rows
        for searcher in self.searchers:
            for row, history, known in zip(searcher.rows, searcher.histories, searcher.known_inputs(most), strict=True):
                inputs[row], positions[row], most = known, len(history) - 1, len(known)
        tokens = np.array([each[:most] for each in inputs], np.int64).T  # [steps, rows]
        if not self._forcing or most == 1:
            return self._advance(self._answer(self._query(), tokens[0], np.array(positions, np.int64)))
        for logits in self._forcing.forced_steps(tokens, np.array(positions, np.int64)):
            if not any(searcher.answer for searcher in self.searchers):  # one has failed, and the batch starts over
                self._advance(select(logits, self._query(), self._arrays))
        return None

    def _query(self) -> LogitsQuery:
        query = LogitsQuery()
        for searcher in self.searchers:
            searcher.ask(query)
        return query

    def _advance(self, found: Selection) -> None:
        forks: list[Fork] = []
        for searcher in self.searchers:
            searcher.advance(found, forks)
        if forks:
            self.pool.fork(forks)

    def _answer(self, query: LogitsQuery, tokens: Indices, positions: Indices) -> Selection:
        count = max(query.top_count, 1)
        if self._ranking and count <= self._ranking.max_top_k and not query.needs_logits:
            return from_ranked(self._ranking.ranked_step(tokens, positions, query.normalized, count), query)
        penalized = [penalty.row for penalty in query.penalties]  # a penalty depends on a logit's sign and size
        return select(self.pool.step(tokens, positions, penalized), query, self._arrays)

    def remove(self, leaving: Collection[Searcher]) -> None:
        """Drop these searches, and move the last slots into the freed ones."""
        width = self._width
        freed = {row // width for searcher in leaving for row in searcher.rows}
        count = self.rows // width - len(freed)
        last = [slot for slot in range(count, self.rows // width) if slot not in freed]
        kept = [last.pop() if slot in freed else slot for slot in range(count)]
        self.pool.keep(kept)
        self.rows = count * width
        self.searchers = [searcher for searcher in self.searchers if searcher not in leaving]
        moves = {old: new for new, old in enumerate(kept) if old != new}
        for searcher in self.searchers:
            if max(searcher.rows) >= self.rows:
                searcher.rows = [moves.get(row // width, row // width) * width + row % width for row in searcher.rows]
