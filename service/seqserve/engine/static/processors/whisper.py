"""Whisper's logits processors: those of the dynamic engine, for all slots at once."""

import torch
from torch import Tensor

from seqserve.contracts.messages import PLACEHOLDER
from seqserve.contracts.whisper import LANGUAGE_CONFIDENCE, NO_SPEECH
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
        self._note(log_probs[:, 0, self._no_speech].exp(), slots)
        best = log_probs[:, 0].index_select(1, self._languages).argmax(1)
        fills = slots.asks_for(self.index) & (given == PLACEHOLDER)
        return torch.where(fills, self._languages.index_select(0, best)[:, None], given)

    def _note(self, values: Tensor, slots: Slots) -> None:
        """Keep these as the outputs of the slots that have just read their first start token."""
        outputs = slots.outputs[:, self.index]
        first = (slots.tokens[:, 0] == self.generation.start) & outputs.isnan()
        outputs.copy_(torch.where(first, values, outputs))


class LanguageConfidence(SpeechStart):
    """Reads the likeliest language's share of all languages' probability, from the same logits."""

    output = LANGUAGE_CONFIDENCE

    def read(self, log_probs: Tensor, slots: Slots, given: Tensor) -> Tensor:
        self._note(log_probs[:, 0].index_select(1, self._languages).softmax(1).amax(1), slots)
        return given


class Timestamps(LogitsProcessor):
    """Each piece of text stands between two timestamps, and time never runs backwards."""

    def restrict(self, logits: Tensor, slots: Slots, option: SlotOptions) -> None:
        speech, end = self.generation.speech, self.generation.ends[0]
        assert speech
        zero, added = speech.timestamp_ids.start, speech.timestamp_ids.stop  # the first word after the last timestamp
        if zero == added:
            return
        tokens, at = slots.histories[:, :, TOKEN], slots.positions[:, None]
        ruled = slots.asks_for(self.index)[:, None] & (at >= option.given[:, None])
        is_stamp = (tokens >= zero) & (tokens < added)
        count = is_stamp.sum(2, True)
        latest = tokens.masked_fill(~is_stamp, NOTHING).amax(2, True)
        stamped, before = (is_stamp.gather(2, (at - back).clamp(min=0).expand_as(latest)) for back in (1, 2))
        opened = stamped & ((count == 1) | before)

        first_text = torch.where(count == 0, zero, (stamped & ~opened) * end)
        first_stamp = torch.where(opened, added, latest + ~stamped)
        limit = speech.latest_first_timestamp
        last_stamp = torch.where(count == 0, added if limit is None else zero + limit, added)
        columns = torch.arange(logits.shape[2], device=at.device)
        wrong_time = (columns >= zero) & (columns < added) & ((columns < first_stamp) | (columns > last_stamp))
        wrong_text = (columns < first_text) | ((columns >= added) & (first_text > 0))
        logits.masked_fill_(ruled & (wrong_time | wrong_text | (columns == zero - 1)), -torch.inf)
        texts = [each for each in (logits[:, :, :zero], logits[:, :, added:]) if each.shape[2]]
        best_text = torch.cat([each.amax(2, True) for each in texts], 2).amax(2, True)
        is_time = ruled & (logits[:, :, zero:added].logsumexp(2, True) > best_text)
        for each in texts:
            each.masked_fill_(is_time, -torch.inf)
