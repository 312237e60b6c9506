"""One job's search, with the results of `transformers.generate`. It knows no model and no runtime."""

import math
from abc import ABC, abstractmethod
from functools import partial
from itertools import chain
from operator import itemgetter

import numpy as np

from seqserve.contracts.messages import (
    PLACEHOLDER,
    Answer,
    Generated,
    GenerateJob,
    Hypothesis,
    Scored,
    ScoreJob,
)
from seqserve.engine import failures
from seqserve.engine.dynamic.logits import Draw, LogitsQuery, Penalty, Selection
from seqserve.engine.dynamic.pool import Fork
from seqserve.engine.dynamic.processors import PROCESSORS
from seqserve.engine.dynamic.processors.base import Reader
from seqserve.engine.protocol import MIN_LOG_PROB
from seqserve.runtimes.arrays import ArrayOps
from seqserve.runtimes.graph import Array
from seqserve.store.manifest import Generation


class Searcher(ABC):
    """At every step the batch calls `ask`, computes what all searchers asked for, and calls `advance`."""

    def __init__(self, job: GenerateJob | ScoreJob, generation: Generation) -> None:
        self.job = job
        self.rows: list[int] = []  # in the pool; the batch keeps them up to date
        self.histories = [[generation.start if job.start is None else job.start] for _ in range(job.rows)]
        self.answer: Answer | None = None

    @abstractmethod
    def ask(self, query: LogitsQuery) -> None: ...

    @abstractmethod
    def advance(self, found: Selection, forks: list[Fork]) -> None:
        """Add a token to every history, or set `answer`."""

    def known_inputs(self, most: int) -> list[list[int]]:
        """Each row's tokens for up to `most` of the next steps, as far as they are known now."""
        return [history[-1:] for history in self.histories]

    def settled(self) -> list[int]:
        """The start of the first hypothesis that can no longer change."""
        return []

    def _fail(self) -> None:
        self.answer = failures.nan_output(self.job.id)


def searcher_for(job: GenerateJob | ScoreJob, generation: Generation) -> Searcher:
    if isinstance(job, ScoreJob):
        return _Scorer(job, generation)
    return _Beams(job, generation) if job.search.num_beams > 1 else _Independent(job, generation)


def positions_for(job: GenerateJob | ScoreJob) -> int:
    """The most steps that a job can take."""
    if isinstance(job, ScoreJob):
        return max(map(len, job.targets))
    return job.search.max_new_tokens + (len(job.prefix) + 1 if job.prefix else 0)


class _Scorer(Searcher):
    """A row for each target. One whose target has ended idles until the others have."""

    def __init__(self, job: ScoreJob, generation: Generation) -> None:
        super().__init__(job, generation)
        self._targets = job.targets
        self._log_probs: list[list[float]] = [[] for _ in self._targets]

    def ask(self, query: LogitsQuery) -> None:
        position = len(self.histories[0]) - 1
        for row, target in zip(self.rows, self._targets, strict=True):
            if position < len(target):
                query.normalized.append(row)
                query.given.append((row, target[position]))

    def known_inputs(self, most: int) -> list[list[int]]:
        position = len(self.histories[0]) - 1
        steps = min(most, max(map(len, self._targets)) - position)
        pairs = zip(self.histories, self._targets, strict=True)
        return [(history[-1:] + target[position:][:steps] + history[-1:] * steps)[:steps] for history, target in pairs]

    def advance(self, found: Selection, forks: list[Fork]) -> None:
        for row, history, target, log_probs in zip(
            self.rows, self.histories, self._targets, self._log_probs, strict=True
        ):
            if len(log_probs) == len(target):
                history.append(history[-1])
                continue
            token, log_prob = found.chosen[row]
            if math.isnan(log_prob):
                return self._fail()
            history.append(token)
            log_probs.append(max(log_prob, MIN_LOG_PROB))
        if len(self.histories[0]) > max(map(len, self._targets)):
            self.answer = Scored(self.job.id, list(chain(*self._log_probs)))
        return None


class _Generator(Searcher):
    """What all generating searches share: the prefix, forced and banned tokens, penalties and logits processors."""

    job: GenerateJob

    def __init__(self, job: GenerateJob, generation: Generation) -> None:
        super().__init__(job, generation)
        self._search = job.search
        self._generation = generation
        first = generation.forced_first if job.first is None else job.first
        self._lead = ([] if first is None else [first]) + job.prefix
        self._length = -len(self._lead) if job.prefix else 0  # new tokens so far; a prefix is not counted
        self._forced: list[int] = []
        self._processors = [PROCESSORS[name](generation) for name in generation.processors if name in job.processors]
        self._log_probs: list[list[float]] = [[] for _ in range(job.rows)]  # beside each history, for `scores`
        self._banned: dict[int | None, list[list[int]]] = {}  # by the token before the last
        for words in chain(generation.banned, job.banned):
            self._banned.setdefault(words[-2] if len(words) > 1 else None, []).append(words)

    def _force(self, query: LogitsQuery) -> bool:
        """Note the tokens that this step must choose from, if there are any."""
        position = len(self.histories[0]) - 1
        for processor in self._processors:
            if reader := processor.reader(self.histories[0]):
                query.readers.append((self.rows[0], partial(self._read, reader)))
        if self._length + 1 == self._search.max_new_tokens and self._generation.forced_last:
            self._forced = self._generation.forced_last
        else:
            self._forced = self._lead[position : position + 1]
        return bool(self._forced)

    def _read(self, reader: Reader, logits: Array, arrays: ArrayOps) -> None:
        token = reader(logits, arrays)
        if token is not None and self._forced == [PLACEHOLDER]:
            self._forced = [token]

    def _restrict(self, query: LogitsQuery, row: int, history: list[int]) -> None:
        search, generation = self._search, self._generation
        if search.repetition_penalty != 1:
            query.penalties.append(Penalty(row, list(set(history)), search.repetition_penalty))
        banned = [words[0] for words in self._banned.get(None, ())]
        banned += [words[-1] for words in self._banned.get(history[-1], ()) if history[1 - len(words) :] == words[:-1]]
        if self._length < search.min_new_tokens:
            banned += generation.ends
        if len(history) == len(self._lead) + 1:
            banned += generation.banned_first
        if 0 < (size := search.no_repeat_ngram_size) <= len(history):
            tail = history[len(history) - size + 1 :]
            banned += [
                history[end]
                for end in range(size - 1, len(history))
                if not tail or (history[end - 1] == tail[-1] and history[end - size + 1 : end] == tail)
            ]
        query.banned += [(row, token) for token in banned]
        for processor in self._processors:
            if rule := processor.rule(history[len(self._lead) + 1 :]):
                query.rules.append((row, rule))

    def _is_last(self, token: int) -> bool:
        return self._length == self._search.max_new_tokens or (token in self._generation.ends and not self._forced)

    def _normalized(self, total: float, length: int) -> float:
        return float(total / length**self._search.length_penalty)

    def _hypothesis(self, history: list[int], total: float, log_probs: list[float]) -> Hypothesis:
        ended = history[-1] in self._generation.ends and not self._forced
        score = self._normalized(max(total, MIN_LOG_PROB), self._length)
        return Hypothesis(
            history[1:], "stop" if ended else "length", score, [max(each, MIN_LOG_PROB) for each in log_probs]
        )

    def _finish(self, hypotheses: list[Hypothesis]) -> None:
        if not self.job.scores:
            hypotheses = [Hypothesis(each.tokens, each.finish_reason) for each in hypotheses]
        outputs = {name: values for each in self._processors for name, values in each.outputs.items()}
        self.answer = Generated(self.job.id, hypotheses, outputs)


class _Independent(_Generator):
    """Greedy search, or samples. A sample that has ended idles until the others have."""

    def __init__(self, job: GenerateJob, generation: Generation) -> None:
        super().__init__(job, generation)
        self._randoms = [np.random.default_rng([job.seed, i]) for i in range(job.rows)] if job.search.do_sample else []
        self._ended: dict[int, Hypothesis] = {}

    def ask(self, query: LogitsQuery) -> None:
        if self._force(query):
            return
        for index, row in enumerate(self.rows):
            if index in self._ended:
                continue
            self._restrict(query, row, self.histories[index])
            if self.job.scores:
                query.renormalized.append(row)
            if self._randoms:
                query.draws.append(Draw(row, self._search, self._randoms[index].random()))
            else:
                query.best.append(row)

    def advance(self, found: Selection, forks: list[Fork]) -> None:
        self._length += 1
        for index, (row, history) in enumerate(zip(self.rows, self.histories, strict=True)):
            if index in self._ended:
                history.append(history[-1])
                continue
            token, value = (min(self._forced), 0.0) if self._forced else found.chosen[row]
            if math.isnan(value):
                return self._fail()
            history.append(token)
            log_probs = self._log_probs[index]
            log_probs.append(value)
            if self._is_last(token):
                self._ended[index] = self._hypothesis(history, sum(log_probs), log_probs)
        if len(self._ended) == len(self.rows):
            self._finish([self._ended[index] for index in range(len(self.rows))])
        return None

    def settled(self) -> list[int]:
        return self._ended[0].tokens if 0 in self._ended else self.histories[0][1:]


class _Beams(_Generator):
    def __init__(self, job: GenerateJob, generation: Generation) -> None:
        super().__init__(job, generation)
        self._totals = [0.0] + [-math.inf] * (job.rows - 1)  # all beams start alike, so only one may continue
        self._finished: list[tuple[float, Hypothesis]] = []  # best first
        self._considered = max(2, 1 + len(generation.ends)) * job.rows  # enough to go on, however many end
        self._agreed = 1  # all live histories start with this many equal tokens

    def ask(self, query: LogitsQuery) -> None:
        if self._force(query):
            return
        for row, history in zip(self.rows, self.histories, strict=True):
            self._restrict(query, row, history)
        if self._generation.renormalize:
            query.renormalized += self.rows
        if not self._generation.renormalize or self._search.repetition_penalty != 1:
            query.normalized += self.rows  # transformers penalises a beam's log-probabilities, a greedy row's logits
        query.top += self.rows
        query.top_count = max(query.top_count, self._considered)

    def advance(self, found: Selection, forks: list[Fork]) -> None:
        self._length += 1
        width = len(self.rows)
        candidates: list[tuple[float, int, int]] = []  # total, beam, token
        for beam, (row, total) in enumerate(zip(self.rows, self._totals, strict=True)):
            if self._forced:
                candidates += [(total, beam, token) for token in self._forced]
                continue
            tokens, values = found.top[row]
            if math.isnan(values[0]):
                return self._fail()
            candidates += [(total + value, beam, token) for token, value in zip(tokens, values, strict=True)]
        candidates.sort(key=itemgetter(0), reverse=True)

        live = []
        for rank, (total, beam, token) in enumerate(candidates[: self._considered]):
            if not self._is_last(token):
                live.append((total, beam, token))
                if len(live) == width:
                    break
            elif rank < width and (total > -math.inf or not (rank or self._finished)):
                hypothesis = self._hypothesis([*self.histories[beam], token], total, self._extended(beam, total))
                self._finished.append((self._normalized(total, self._length), hypothesis))
                self._finished = sorted(self._finished, key=itemgetter(0), reverse=True)[:width]
        if not live or not self._can_improve(live[0][0]):
            return self._finish([each for _, each in self._finished[: self._search.num_return_sequences]])
        return self._continue(live + [(-math.inf, *live[0][1:])] * (width - len(live)), forks)

    def _extended(self, beam: int, total: float) -> list[float]:
        """The log-probabilities of a beam's tokens, and of the one that brings it to `total`."""
        if not self.job.scores:
            return []
        return [*self._log_probs[beam], total - self._totals[beam] if total > -math.inf else total]

    def _can_improve(self, best_total: float) -> bool:
        search = self._search
        if len(self._finished) < len(self.rows):
            return True
        if search.early_stopping is True:
            return False
        judged_at_cap = search.early_stopping == "never" and search.length_penalty > 0
        length = search.max_new_tokens if judged_at_cap else self._length
        return self._normalized(best_total, length) > self._finished[-1][0]

    def _continue(self, live: list[tuple[float, int, int]], forks: list[Fork]) -> None:
        """A beam's best child keeps its row. Other children take the rows of beams that have none."""
        old = list(self.histories)
        log_probs = [self._extended(parent, total) for total, parent, _ in live]
        parents = {beam for _, beam, _ in live}
        free = [beam for beam in range(len(old)) if beam not in parents]
        for (total, parent, token), extended in zip(live, log_probs, strict=True):
            beam = parent
            if parent in parents:
                parents.remove(parent)
            else:
                beam = free.pop()
                shared = _common_length([old[beam], old[parent]], self._agreed)
                forks.append(Fork(self.rows[beam], self.rows[parent], shared))
            self.histories[beam], self._totals[beam], self._log_probs[beam] = [*old[parent], token], total, extended
        self._agreed = _common_length(self.histories, self._agreed)

    def settled(self) -> list[int]:
        outputs = [self.histories[0][1 : self._agreed], *(each.tokens for _, each in self._finished)]
        return outputs[0][: _common_length(outputs, 0)]


def _common_length(lists: list[list[int]], known: int) -> int:
    """The length of the lists' common start, which is at least `known`."""
    low, high = min(lists), max(lists)
    while known < len(low) and low[known] == high[known]:
        known += 1
    return known
