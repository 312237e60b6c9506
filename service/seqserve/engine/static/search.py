"""One step of every slot's search, on the device, with the results of the dynamic engine's.

No line reads a value on the host or makes a tensor there, so that it can be recorded.
"""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from seqserve.engine.static import rules
from seqserve.engine.static.model import StaticModel
from seqserve.engine.static.slots import BROKEN, IDLE, RUNNING, WRITER, SlotOptions, Slots
from seqserve.engine.static.speech import SpeechRules
from seqserve.store.manifest import LOGIT_BLOCK

_LOWEST = -1e300  # the score of a finished beam that is impossible; minus infinity marks an empty place


class Extras(IntEnum):
    """What a step does beyond lengths and forced tokens. Each is a recording, and includes those before it."""

    NONE = 0
    RULES = 1  # penalties, banned sequences, a lone row's log-probabilities, speech
    SAMPLING = 2


class _Step(NamedTuple):
    """Each as [slots, 1]."""

    running: Tensor
    capped: Tensor  # this position is the last
    closing: Tensor  # and takes a forced last token
    forced: Tensor  # it does that, or takes `given`
    given: Tensor


class DeviceSearch:
    def __init__(self, model: StaticModel, width: int) -> None:
        def tensor(values: list[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.int64).to(model.device)

        generation = self._generation = model.manifest.generation
        self._size = model.manifest.vocabulary_size
        self._ends, self._banned_first = (
            tensor(sorted(set(generation.ends))),
            tensor(sorted(set(generation.banned_first))),
        )
        self._banned = tensor([words[0] for words in generation.banned if len(words) == 1])
        self._speech = SpeechRules(generation, model.device) if generation.speech else None
        self._considered = max(2, 1 + len(generation.ends)) * width  # enough to go on, however many end
        self._each = min(self._considered, model.logits_size)
        self._last = tensor(((generation.forced_last or [0]) * self._each)[: self._each])

    def advance(self, slots: Slots, extras: Extras) -> None:
        """From `slots.logits` to each slot's next tokens, or to its end."""
        option, at, logits = slots.option(), slots.positions, slots.logits
        if logits.shape[2] > self._size:
            logits[:, :, self._size :].fill_(-torch.inf)
        capped = at + 1 >= option.cap
        closing = capped & (option.scoring == 0) & bool(self._generation.forced_last)
        running = (slots.status == RUNNING)[:, None]
        step = _Step(running, capped, closing, closing | (at < option.given), slots.given.gather(1, at))
        done, peaks = (self._lone_row if logits.shape[1] == 1 else self._beams)(slots, option, step, extras)
        # An overflow in float16 turns into NaN at the next norm, or is an infinite logit.
        status = torch.where((peaks < torch.inf).all(1, True), torch.where(done, IDLE, RUNNING), BROKEN)
        slots.status.copy_(torch.where(running, status, slots.status[:, None])[:, 0])
        running = slots.status == RUNNING
        at.add_(1).mul_(running[:, None])
        slots.lengths.masked_fill_(~running, 1)

    def _lone_row(self, slots: Slots, option: SlotOptions, step: _Step, extras: Extras) -> tuple[Tensor, Tensor]:
        """Greedy search, a sample, or a target to score. Returns which slots end, and their best logits."""
        logits, given = slots.logits, step.given
        if extras:
            raw, logits = logits.log_softmax(2, torch.float32), logits.float()
            given = self._speech.read_start(raw, slots, given) if self._speech else given
        self._restrict(logits, slots, option, extras)
        peaks, tokens = logits[:, 0].max(1, True)
        if extras == Extras.SAMPLING:
            tokens = torch.where(option.sampling > 0, rules.sample(logits[:, 0], slots, option), tokens)
        tokens = torch.where(step.forced, given, tokens).clamp(0, self._size - 1)
        tokens = tokens.masked_fill(step.closing, min(self._generation.forced_last, default=0))
        values = torch.zeros_like(peaks, dtype=torch.float32)
        if extras:
            values = logits[:, 0].log_softmax(1).gather(1, tokens).masked_fill(step.forced, 0)
            values = torch.where(option.scoring > 0, raw[:, 0].gather(1, tokens), values)
        slots.tokens.copy_(tokens)
        _write(slots.trails, slots.positions, tokens, values)
        done = step.capped | (self._is_end(tokens) & ~step.forced)
        ended = (done & step.running)[:, :, None, None]
        slots.finished.copy_(torch.where(ended, slots.trails[:, :, :WRITER], slots.finished))
        return done, peaks

    def _beams(self, slots: Slots, option: SlotOptions, step: _Step, extras: Extras) -> tuple[Tensor, Tensor]:
        width, each, given = slots.tokens.shape[1], self._each, step.given
        log_probs = slots.logits.log_softmax(2, torch.float32)  # transformers penalises these, and not the logits
        if extras and self._speech:
            given = self._speech.read_start(log_probs, slots, given)
        self._restrict(log_probs, slots, option, extras)
        values, tokens = _top(log_probs.log_softmax(2) if self._generation.renormalize else log_probs, each)
        peaks = values[:, :, 0]
        choices = torch.where(step.closing, len(self._generation.forced_last), 1)
        impossible = (torch.arange(each, device=values.device) >= choices)[:, None]
        values = torch.where(step.forced[:, None], torch.where(impossible, -torch.inf, 0.0), values)
        tokens = torch.where(step.forced[:, None], torch.where(step.closing, self._last, given)[:, None], tokens)

        # The best continuations of all beams, in order.
        totals, picks = _best((slots.totals[:, :, None] + values).flatten(1), self._considered)
        parents, values = picks // each, values.flatten(1).gather(1, picks)
        tokens = tokens.flatten(1).gather(1, picks).clamp(0, self._size - 1)
        last = step.capped | (self._is_end(tokens) & ~step.forced)

        # Those among the first `width` that end compete with the beams that have ended before.
        divisor = (slots.positions + 1 - option.uncounted).clamp(min=1) ** option.length_penalty
        counts = totals[:, :width] > -torch.inf
        counts[:, :1] |= slots.scores[:, :1] == -torch.inf  # there is always an answer
        scores = (totals[:, :width] / divisor).clamp(min=_LOWEST)
        scores = scores.masked_fill(~(counts & last[:, :width] & step.running), -torch.inf)
        ended = _rows(slots.trails[:, :, :WRITER], parents[:, :width])
        _write(ended, slots.positions, tokens[:, :width], values[:, :width])
        scores, kept = _best(torch.cat([slots.scores, scores], 1), width)
        slots.scores.copy_(scores)
        slots.finished.copy_(_rows(torch.cat([slots.finished, ended], 1), kept))

        # The first `width` of the others go on.
        live = last.int().sort(dim=1, stable=True).indices[:, :width]
        torch.gather(totals.masked_fill(last, -torch.inf), 1, live, out=slots.totals)
        torch.gather(tokens, 1, live, out=slots.tokens)
        torch.gather(parents, 1, live, out=slots.parents)
        slots.trails.copy_(_rows(slots.trails, slots.parents))
        _write(slots.trails, slots.positions, slots.tokens, values.gather(1, live))

        at_cap = (option.cap - option.uncounted) ** option.length_penalty
        best, worst = slots.totals[:, :1] / torch.where(option.hopeful > 0, at_cap, divisor), scores[:, -1:]
        return last.all(1, True) | ((worst > -torch.inf) & ((option.stops_early > 0) | (best <= worst))), peaks

    def _restrict(self, logits: Tensor, slots: Slots, option: SlotOptions, extras: Extras) -> None:
        if extras:
            rules.restrict(logits, slots, option)
        if len(self._banned):
            logits.index_fill_(2, self._banned, -torch.inf)
        at = slots.positions
        for tokens, banned in ((self._ends, at < option.shortest), (self._banned_first, at == option.given)):
            if len(tokens):
                logits.index_copy_(2, tokens, logits.index_select(2, tokens).masked_fill(banned[:, None], -torch.inf))
        if extras and self._speech:
            self._speech.restrict(logits, slots, option)

    def _is_end(self, tokens: Tensor) -> Tensor:
        return (tokens[:, :, None] == self._ends).any(2)


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's highest values, and their columns. They lie in the blocks with the highest maxima."""
    blocks = values.unflatten(2, (-1, LOGIT_BLOCK))
    best = blocks.amax(3).topk(min(count, blocks.shape[2]), sorted=False).indices
    values, picks = blocks.gather(2, best[..., None].expand(-1, -1, -1, LOGIT_BLOCK)).flatten(2).topk(count)
    return values, best.gather(2, picks // LOGIT_BLOCK) * LOGIT_BLOCK + picks % LOGIT_BLOCK


def _best(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but of equal values the earlier wins."""
    values, columns = values.sort(dim=1, descending=True, stable=True)
    return values[:, :count], columns[:, :count]


def _rows(trails: Tensor, rows: Tensor) -> Tensor:
    return trails.gather(1, rows[:, :, None, None].expand(-1, -1, *trails.shape[2:]))


def _write(trails: Tensor, at: Tensor, tokens: Tensor, log_probs: Tensor) -> None:
    entries = torch.stack([tokens.float(), log_probs], 2)[..., None]
    trails.scatter_(3, at[:, :, None, None].expand_as(entries), entries)
