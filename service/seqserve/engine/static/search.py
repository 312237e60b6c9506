"""One step of every slot's search, on the device, with the results of the dynamic engine's.

No line reads a value on the host or makes a tensor there, so that it can be recorded. On a GPU each operator
costs every step a kernel or more: `masked_fill` and a `where` with a number cost two, and `masked_fill_` one.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from seqserve.engine.static import rules
from seqserve.engine.static.model import StaticModel
from seqserve.engine.static.processors import PROCESSORS
from seqserve.engine.static.slots import BROKEN, IDLE, LOG_PROB, RUNNING, TOKEN, WRITER, SlotOptions, Slots
from seqserve.store.manifest import LOGIT_BLOCK

_MIN_SCORE = -1e300  # the score of a finished beam that is impossible; minus infinity marks an empty place


class Extras(IntEnum):
    """What a step does beyond lengths and forced tokens. Each is a recording, and includes those before it."""

    NONE = 0
    RULES = 1  # penalties, banned sequences, a lone row's log-probabilities, logits processors
    SAMPLING = 2


class _Step(NamedTuple):
    """What holds for each slot at this step, each as [slots, 1]."""

    running: Tensor
    length: Tensor  # with this position
    capped: Tensor  # this position is the last
    closing: Tensor | None  # and takes a forced last token, if the model has any
    forced: Tensor  # it does that, or takes `given`
    given: Tensor


class _Candidates(NamedTuple):
    """Continuations of a slot's beams, the best first. Each as [slots, candidates]."""

    totals: Tensor
    parents: Tensor
    tokens: Tensor

    def forced(self, when: Tensor, slots: Slots, parents: Tensor, tokens: Tensor) -> "_Candidates":
        """A forced token costs nothing, so the beams keep their totals and their order."""
        others = slots.totals.index_select(1, parents), parents, tokens
        return _Candidates(*(torch.where(when, other, own) for other, own in zip(others, self, strict=True)))


class DeviceSearch:
    def __init__(self, model: StaticModel, width: int) -> None:
        def tensor(values: Iterable[int]) -> Tensor:
            return torch.tensor(list(values), dtype=torch.int64).to(model.device)

        generation = self._generation = model.manifest.generation
        self._size = model.manifest.vocabulary_size
        self._ends = tensor(generation.ends)
        self._banned = tensor(words[0] for words in generation.banned if len(words) == 1)
        self._processors = [
            PROCESSORS[name](generation, model.device, index) for index, name in enumerate(generation.processors)
        ]
        ranks = range(max(2, 1 + len(generation.ends)) * width)  # enough candidates to go on, however many end
        self._ranks, self._block = tensor(ranks), tensor(range(LOGIT_BLOCK))
        # While tokens are given only the first beam is alive, and at the cap only the first `width` candidates count.
        last = generation.forced_last or [0]
        self._given_parents = tensor(min(rank, width - 1) for rank in ranks)
        self._last_parents = tensor(min(rank // len(last), width - 1) for rank in ranks)
        self._last_tokens = tensor(last[rank % len(last)] for rank in ranks)

    def advance(self, slots: Slots, extras: Extras) -> None:
        """From `slots.logits` to each slot's next tokens, or to its end."""
        option, at, logits, status = slots.option(), slots.positions, slots.logits, slots.status[:, None]
        if logits.shape[2] > self._size:
            logits[:, :, self._size :].fill_(-torch.inf)
        length = at + 1
        capped, closing, forced = length >= option.cap, None, at < option.given
        if self._generation.forced_last:
            closing = capped & (option.scoring == 0)
            forced |= closing
        step = _Step(status == RUNNING, length, capped, closing, forced, slots.given.gather(1, at))
        ended, peak = (self._lone_row if logits.shape[1] == 1 else self._beams)(slots, option, step, extras)
        # An overflow in float16 turns into NaN at the next norm, or is an infinite logit.
        status.masked_fill_(ended, IDLE).masked_fill_(step.running & ~(peak < torch.inf), BROKEN)
        stopped = status != RUNNING
        at.add_(1).masked_fill_(stopped, 0)
        slots.lengths.masked_fill_(stopped[:, 0], 1)

    def _lone_row(self, slots: Slots, option: SlotOptions, step: _Step, extras: Extras) -> tuple[Tensor, Tensor]:
        """Greedy search, a sample, or a target to score. Returns which slots end now, and their best logits."""
        logits, given = slots.logits, step.given
        if extras:
            raw, logits = logits.log_softmax(2, torch.float32), logits.float()
            given = self._read(raw, slots, given)
        if step.closing is not None:
            given.masked_fill_(step.closing, min(self._generation.forced_last))
        self._restrict(logits, slots, option, extras)
        peak, tokens = logits[:, 0].max(1, True)
        if extras == Extras.SAMPLING:
            tokens = torch.where(option.sampling > 0, rules.sample(logits[:, 0], slots, option), tokens)
        tokens = torch.clamp(torch.where(step.forced, given, tokens), 0, self._size - 1, out=slots.tokens)
        _write(slots.histories, TOKEN, slots.positions, tokens)
        if extras:
            values = logits[:, 0].log_softmax(1).gather(1, tokens).masked_fill_(step.forced, 0)
            values = torch.where(option.scoring > 0, raw[:, 0].gather(1, tokens), values)
            _write(slots.histories, LOG_PROB, slots.positions, values)
        ended = self._is_last(tokens, step) & step.running
        torch.where(ended[:, :, None, None], slots.histories[:, :, :WRITER], slots.finished, out=slots.finished)
        return ended, peak

    def _beams(self, slots: Slots, option: SlotOptions, step: _Step, extras: Extras) -> tuple[Tensor, Tensor]:
        """Returns which slots end now, and their best totals."""
        width, given = slots.tokens.shape[1], step.given
        log_probs = slots.logits.log_softmax(2, torch.float32)  # transformers penalises these, and not the logits
        if extras:
            given = self._read(log_probs, slots, given)
        self._restrict(log_probs, slots, option, extras)
        found = self._top(log_probs.log_softmax(2) if self._generation.renormalize else log_probs, slots.totals)
        peak = found.totals[:, :1]  # NaN ranks highest
        found = found.forced(step.forced, slots, self._given_parents, given)
        if step.closing is not None:
            found = found.forced(step.closing, slots, self._last_parents, self._last_tokens)
        totals, parents, tokens = found
        last = self._is_last(tokens.clamp_(0, self._size - 1), step)

        histories = _rows(slots.histories, parents)
        values = (totals - slots.totals.gather(1, parents)).nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
        _write(histories, TOKEN, slots.positions, tokens)
        _write(histories, LOG_PROB, slots.positions, values)

        # Those among the first `width` that end compete with the beams that have ended before.
        divisor = (step.length - option.uncounted).clamp_(min=1).pow_(option.length_penalty)
        counts = totals[:, :width] > -torch.inf
        counts[:, :1] |= slots.scores[:, :1] == -torch.inf  # there is always an answer
        scores = (totals[:, :width] / divisor).clamp_(min=_MIN_SCORE)
        scores.masked_fill_(~(counts & last[:, :width] & step.running), -torch.inf)
        scores, kept = _best(torch.cat([slots.scores, scores], 1), width)
        slots.scores.copy_(scores)
        _rows(torch.cat([slots.finished, histories[:, :width, :WRITER]], 1), kept, out=slots.finished)

        # The first `width` of the others go on.
        live = self._ranks.add(last, alpha=len(self._ranks)).topk(width, largest=False).indices
        for column, state in ((totals, slots.totals), (parents, slots.parents), (tokens, slots.tokens)):
            torch.gather(column, 1, live, out=state)
        _rows(histories, live, out=slots.histories)

        at_cap = (option.cap - option.uncounted) ** option.length_penalty
        best, worst = slots.totals[:, :1] / torch.where(option.judged_at_cap > 0, at_cap, divisor), scores[:, -1:]
        done = step.capped | ((worst > -torch.inf) & ((option.stops_early > 0) | (best <= worst)))
        return done & step.running, peak

    def _top(self, log_probs: Tensor, totals: Tensor) -> _Candidates:
        """The best continuations of all of a slot's beams. They lie in the blocks with the highest maxima."""
        size, count = log_probs.shape[2], len(self._ranks)
        maxima = (log_probs.unflatten(2, (-1, LOGIT_BLOCK)).amax(3) + totals[:, :, None]).flatten(1)
        blocks = maxima.topk(min(count, maxima.shape[1]), sorted=False).indices
        columns = self._block.add(blocks[:, :, None], alpha=LOGIT_BLOCK).flatten(1)  # of the beams laid end to end
        parents = columns // size
        best, picks = (log_probs.flatten(1).gather(1, columns) + totals.gather(1, parents)).topk(count)
        parents = parents.gather(1, picks).masked_fill_(best == -torch.inf, 0)  # if none is possible, the best goes on
        return _Candidates(best, parents, columns.gather(1, picks) % size)

    def _read(self, log_probs: Tensor, slots: Slots, given: Tensor) -> Tensor:
        for processor in self._processors:
            given = processor.read(log_probs, slots, given)
        return given

    def _restrict(self, logits: Tensor, slots: Slots, option: SlotOptions, extras: Extras) -> None:
        if extras:
            rules.restrict(logits, slots, option)
        if len(self._banned):
            logits.index_fill_(2, self._banned, -torch.inf)
        for token in self._generation.ends:
            logits[:, :, token].masked_fill_(slots.positions < option.shortest, -torch.inf)
        for token in self._generation.banned_first:
            logits[:, :, token].masked_fill_(slots.positions == option.given, -torch.inf)
        for processor in self._processors if extras else ():
            processor.restrict(logits, slots, option)

    def _is_last(self, tokens: Tensor, step: _Step) -> Tensor:
        return (tokens[:, :, None] == self._ends).any(2).masked_fill_(step.forced, False) | step.capped


def _best(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but of equal values the earlier wins."""
    values, columns = values.sort(dim=1, descending=True, stable=True)
    return values[:, :count], columns[:, :count]


def _rows(histories: Tensor, rows: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.gather(histories, 1, rows[:, :, None, None].expand(-1, -1, *histories.shape[2:]), out=out)


def _write(histories: Tensor, field: int, at: Tensor, values: Tensor) -> None:
    histories[:, :, field].scatter_(2, at.expand_as(values)[:, :, None], values.float()[:, :, None])
