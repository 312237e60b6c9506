"""What only some jobs ask of a step: penalties, banned sequences and sampling. Logits are [slots, width, size]."""

import torch
from torch import Tensor
from torch.nn import functional

from seqserve.engine.static.slots import TOKEN, SlotOptions, Slots


def restrict(logits: Tensor, slots: Slots, option: SlotOptions) -> None:
    """Apply the repetition penalty and the bans, in place."""
    width = slots.tokens.shape[1]
    start = option.start.long()[:, None].expand(-1, width, 1)
    history = torch.cat([start, slots.histories[:, :, TOKEN].long()], 2)
    real = torch.arange(history.shape[2], device=logits.device) <= slots.positions[:, None]
    history = torch.where(real, history, start).clamp(min=0)  # padding repeats a token that is there

    seen, penalty = logits.gather(2, history), option.repetition_penalty.float()[:, None]
    logits.scatter_(2, history, torch.where(seen < 0, seen * penalty, seen / penalty))

    # Both tables follow the history one token at a time, so their cost does not depend on a sequence's length.
    latest = slots.tokens[:, :, None]
    repeats = torch.where(history == latest, _of_parents(slots.repeats, slots) + 1, 0)
    slots.repeats.copy_(_shifted(repeats * real))
    ngram = option.ngram[:, None]
    _ban(logits, history, real & (ngram > 0) & (slots.repeats >= ngram - 1))

    words, begins, ends = (each[:, None] for each in slots.bans.unbind(1))
    matches = (_of_parents(slots.matches, slots) | (begins > 0)) & (words == latest)
    slots.matches.copy_(_shifted(matches) | (begins > 0))
    _ban(logits, words.expand(-1, width, -1), slots.matches & (ends > 0))


def sample(logits: Tensor, slots: Slots, option: SlotOptions) -> Tensor:
    """From logits [slots, size] to tokens [slots, 1]: temperature, then top-k, then top-p, as in transformers."""
    ranks = torch.arange(logits.shape[1], device=logits.device)
    cuts = (option.top_k > 0) | (option.top_p < 1)  # otherwise the tokens keep their order, as in the dynamic engine
    tokens = torch.where(cuts, logits, 0).sort(dim=1, descending=True, stable=True).indices
    values = logits.gather(1, tokens).masked_fill_((option.top_k > 0) & (ranks >= option.top_k), -torch.inf).double()
    totals = values.sub_(values.amax(1, keepdim=True)).div_(option.temperature.clamp(min=1e-30)).exp_().cumsum_(1)
    last = (totals < option.top_p * totals[:, -1:]).sum(1, keepdim=True).clamp(max=logits.shape[1] - 1)
    drawn = slots.uniforms.gather(1, slots.positions) * totals.gather(1, last)
    return tokens.gather(1, torch.minimum((totals <= drawn).sum(1, keepdim=True), last))


def _of_parents(table: Tensor, slots: Slots) -> Tensor:
    return table.gather(1, slots.parents[:, :, None].expand_as(table))


def _shifted(table: Tensor) -> Tensor:
    return functional.pad(table[:, :, :-1], (1, 0))


def _ban(logits: Tensor, tokens: Tensor, banned: Tensor) -> None:
    logits.scatter_add_(2, tokens, torch.zeros_like(banned, dtype=logits.dtype).masked_fill_(banned, -torch.inf))
