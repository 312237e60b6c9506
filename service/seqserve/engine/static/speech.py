"""What Whisper's search reads from the logits and does to them: `dynamic/speech.py`, for all slots at once."""

import torch
from torch import Tensor

from seqserve.contracts.messages import DETECT
from seqserve.engine.static.slots import NOTHING, TOKEN, SlotOptions, Slots
from seqserve.store.manifest import Generation


class SpeechRules:
    def __init__(self, generation: Generation, device: torch.device) -> None:
        assert generation.speech
        self._speech, self._start, self._end = generation.speech, generation.start, generation.ends[0]
        self._languages = torch.tensor(list(self._speech.languages.values()) or [0]).to(device)

    def read_start(self, log_probs: Tensor, slots: Slots, given: Tensor) -> Tensor:
        """Note the probability of no speech after the start token. Returns `given` with its language detected."""
        first = (slots.tokens[:, 0] == self._start) & (slots.no_speech == NOTHING)
        slots.no_speech.copy_(torch.where(first, log_probs[:, 0, self._speech.no_speech].exp(), slots.no_speech))
        best = log_probs[:, 0].index_select(1, self._languages).argmax(1)
        return torch.where(given == DETECT, self._languages.index_select(0, best)[:, None], given)

    def restrict(self, logits: Tensor, slots: Slots, option: SlotOptions) -> None:
        """Each piece of text stands between two timestamps, and time never runs backwards."""
        size, zero = logits.shape[2], self._speech.no_timestamps + 1
        tokens, at, given = slots.trails[:, :, TOKEN], slots.positions[:, None], option.given[:, None]
        count = at - given  # of generated tokens
        ruled = (option.timestamps[:, None] > 0) & (count >= 0)
        latest = tokens.masked_fill(torch.arange(tokens.shape[2], device=at.device) < given, NOTHING).amax(2, True)
        before = tokens.gather(2, (at - 2).clamp(min=0).expand_as(latest))
        stamped = (count > 0) & (slots.tokens[:, :, None] >= zero)
        opened = stamped & ((count == 1) | (before >= zero))

        first_text = torch.where(count == 0, zero, (stamped & ~opened) * self._end)
        first_stamp = torch.where(opened, size, latest + ~stamped)
        limit = self._speech.latest_first_timestamp
        last_stamp = torch.where(count == 0, size if limit is None else zero + limit, size)
        columns = torch.arange(size, device=at.device)
        wrong_time = (columns >= zero) & ((columns < first_stamp) | (columns > last_stamp))
        logits.masked_fill_(ruled & (wrong_time | (columns < first_text) | (columns == zero - 1)), -torch.inf)
        text, stamps = logits[:, :, :zero], logits[:, :, zero:]
        text.masked_fill_(ruled & (stamps.logsumexp(2, True) > text.amax(2, True)), -torch.inf)
