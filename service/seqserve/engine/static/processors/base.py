"""What a model family adds to the search on the device, without the search knowing the family."""

from typing import ClassVar

import torch
from torch import Tensor

from seqserve.engine.static.slots import SlotOptions, Slots
from seqserve.store.manifest import Generation


class LogitsProcessor:
    """An instance serves all slots of a pool, and must leave alone those whose jobs did not ask for it.

    Its methods are recorded, so they may not read a value on the host or make a tensor there.
    """

    output: ClassVar[str | None] = None  # the name under which an answer has its column of `Slots.outputs`

    def __init__(self, generation: Generation, device: torch.device, index: int) -> None:
        self.generation = generation
        self.index = index  # in `Generation.processors`, for `Slots.asks_for` and `Slots.outputs`

    def read(self, log_probs: Tensor, slots: Slots, given: Tensor) -> Tensor:
        """Sees the model's own log-probabilities. Returns `given`, [slots, 1], with any placeholders that it fills."""
        return given

    def restrict(self, logits: Tensor, slots: Slots, option: SlotOptions) -> None:
        """Edit the logits in place, after the bans."""
