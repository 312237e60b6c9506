"""An export's static graphs, opened, and the sizes that follow from them."""

from pathlib import Path
from typing import NamedTuple

import torch

from seqserve.engine.sizes import round_up
from seqserve.runtimes.bound import open_bound
from seqserve.runtimes.options import RuntimeOptions
from seqserve.runtimes.replay import Recorder
from seqserve.store.manifest import LOGIT_BLOCK, Manifest

_MIN_LENGTH_CLASS, _MIN_BAN_TOKENS = (128, 256), 64  # the lengths of a source and a target
_SEARCH_BYTES_PER_LOGIT, _SAMPLING_BYTES_PER_LOGIT = 12, 44  # a step's working memory
_LAYER_WIDTHS, _SCORE_COPIES = 16, 2  # alive at once in a layer of the encoder


class SlotKind(NamedTuple):
    """The shape of a slot. Jobs of one kind share a pool."""

    width: int  # beams
    source: int  # positions; this and the next are multiples of 8, which the fast attention kernels need
    target: int
    bans: int  # tokens in a job's banned sequences
    sampled: bool = False  # apart, since to sample is to sort the whole vocabulary for every slot of a step


class StaticModel:
    def __init__(self, folder: Path, manifest: Manifest, options: RuntimeOptions, recorder: Recorder) -> None:
        assert manifest.static
        self.manifest, self.recorder, self.device = manifest, recorder, recorder.device
        self.encode = open_bound(folder / manifest.static.encode, options, recorder)
        self.step = open_bound(folder / manifest.static.step, options, recorder)
        self.dtype: torch.dtype = getattr(torch, manifest.precision)
        self.source_vocabulary_size = manifest.static.source_size
        self.logits_size = round_up(manifest.vocabulary_size, LOGIT_BLOCK)
        states = [state for state in manifest.states if state.kind == "source"]
        self.caches = len(states)  # on each side: a key and a value for each layer
        self.inner = states[0].shape[1] * states[0].shape[3]
        self.longest_source = round_up(manifest.max_source_tokens, 8)

    def kind(self, width: int, source: int, target: int, bans: int, sampled: bool = False) -> SlotKind:
        """Few kinds make large batches, so the two lengths share one class. A fixed source length gives one class."""
        longest_target, room = round_up(self.manifest.max_target_tokens, 8), _MIN_BAN_TOKENS
        is_fixed = self.manifest.has_fixed_source_length
        sources, targets = (self.longest_source, longest_target) if is_fixed else _MIN_LENGTH_CLASS
        while source > sources or target > targets:
            sources, targets = 4 * sources, 2 * targets
        while bans > room:
            room *= 16
        return SlotKind(width, min(sources, self.longest_source), min(targets, longest_target), room, sampled)

    def slot_bytes(self, kind: SlotKind) -> int:
        """Its caches, its search's state, and what a step needs beside them."""
        columns, heads = kind.width * kind.target, self.manifest.states[0].shape[1]
        caches = self.caches * (kind.source + columns) * self.inner * self.dtype.itemsize
        masks = kind.width * columns * (1 + heads * self.dtype.itemsize)
        logit = 2 * self.dtype.itemsize + (
            _SAMPLING_BYTES_PER_LOGIT if kind.sampled else _SEARCH_BYTES_PER_LOGIT
        )  # the runtime has a copy
        search = kind.width * (self.logits_size * logit + 16 * kind.bans) + 100 * columns
        return caches + masks + search

    def activation_bytes(self) -> int:
        """The encoder's working memory for each token: a layer's values, and its row of attention scores."""
        heads = self.manifest.states[0].shape[1]
        return (_LAYER_WIDTHS * self.inner + _SCORE_COPIES * heads * self.longest_source) * self.dtype.itemsize

    def max_slots(self, kind: SlotKind) -> int:
        """The most slots of this kind in one pool, given that kernels index a tensor with 32 bits."""
        largest = max(kind.source * self.inner, kind.width * kind.target * self.inner, kind.width * self.logits_size)
        return max((2**31 - 1) // largest, 1)
