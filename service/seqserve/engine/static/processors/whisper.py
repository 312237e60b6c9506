"""Whisper's logits processors: those of the dynamic engine, for all slots at once."""

import torch
from torch import Tensor

from seqserve.contracts.messages import PLACEHOLDER
from seqserve.contracts.whisper import NO_SPEECH
from seqserve.engine.static.processors.base import LogitsProcessor
from seqserve.engine.static.slots import NOTHING, TOKEN, SlotOptions, Slots
from seqserve.store.manifest import Generation


class SpeechStart(LogitsProcessor):
    """Reads the probability of no speech, and the likeliest language, from the logits after the start token."""

    output = NO_SPEECH

    def __init__(self, generation: Generation, device: torch.device, index: int) -> None:
        super().__init__(generation, device, index)
        assert generation.speech
        self._no_speech = generation.speech.no_speech
        self._languages = torch.tensor(list(generation.speech.languages.values()) or [0]).to(device)

    def read(self, log_probs: Tensor, slots: Slots, given: Tensor) -> Tensor:
        no_speech = slots.outputs[:, self.index]
        first = (slots.tokens[:, 0] == self.generation.start) & no_speech.isnan()
        no_speech.copy_(torch.where(first, log_probs[:, 0, self._no_speech].exp(), no_speech))
        best = log_probs[:, 0].index_select(1, self._languages).argmax(1)
        fills = slots.asks_for(self.index) & (given == PLACEHOLDER)
        return torch.where(fills, self._languages.index_select(0, best)[:, None], given)


class Timestamps(LogitsProcessor):
    """Each piece of text stands between two timestamps, and time never runs backwards."""

    def restrict(self, logits: Tensor, slots: Slots, option: SlotOptions) -> None:
        speech, end = self.generation.speech, self.generation.ends[0]
        assert speech
        size, zero = logits.shape[2], speech.no_timestamps + 1
        tokens, at, given = slots.histories[:, :, TOKEN], slots.positions[:, None], option.given[:, None]
        count = at - given  # of generated tokens
        ruled = slots.asks_for(self.index)[:, None] & (count >= 0)
        latest = tokens.masked_fill(torch.arange(tokens.shape[2], device=at.device) < given, NOTHING).amax(2, True)
        before = tokens.gather(2, (at - 2).clamp(min=0).expand_as(latest))
        stamped = (count > 0) & (slots.tokens[:, :, None] >= zero)
        opened = stamped & ((count == 1) | (before >= zero))

        first_text = torch.where(count == 0, zero, (stamped & ~opened) * end)
        first_stamp = torch.where(opened, size, latest + ~stamped)
        limit = speech.latest_first_timestamp
        last_stamp = torch.where(count == 0, size if limit is None else zero + limit, size)
        columns = torch.arange(size, device=at.device)
        wrong_time = (columns >= zero) & ((columns < first_stamp) | (columns > last_stamp))
        logits.masked_fill_(ruled & (wrong_time | (columns < first_text) | (columns == zero - 1)), -torch.inf)
        text, stamps = logits[:, :, :zero], logits[:, :, zero:]
        text.masked_fill_(ruled & (stamps.logsumexp(2, True) > text.amax(2, True)), -torch.inf)
