"""Sources become the keys and values of cross-attention, in a few fixed shapes that all pools share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from seqserve.contracts.messages import Source
from seqserve.engine.sizes import bucket_size, bucket_sizes
from seqserve.engine.sources import encoder_inputs
from seqserve.engine.static.model import StaticModel
from seqserve.runtimes.replay import Launch
from seqserve.store.manifest import SourceTensor

_MIN_PADDED_TOKENS = 32


class _Bucket(NamedTuple):
    inputs: list[Tensor]  # in the order of `encoder_inputs`
    states: Tensor  # [caches, inputs, length, inner]
    run: Launch


class Encoder:
    def __init__(self, model: StaticModel, tokens: int) -> None:
        """`tokens` is the most that one pass takes, with their padding."""
        self._model = model
        self.tokens = max(tokens, model.longest_source)
        tensors, device = model.manifest.source_tensors, model.device
        self._specs = tensors or [SourceTensor("tokens", (), 1)]
        dtype = model.dtype if tensors else torch.int64
        self._sources = [
            torch.zeros(math.prod(spec.shape(self.tokens)), dtype=dtype, device=device) for spec in self._specs
        ]
        self._lengths = torch.ones(self.tokens, dtype=torch.int64, device=device)
        self._states = torch.zeros(model.caches, self.tokens * model.inner, dtype=model.dtype, device=device)
        self._selected = torch.empty_like(self._states).flatten()  # states on their way to a pool
        # Padding may reach past the model's table of positions.
        self._positions = torch.arange(model.longest_source, device=device).clamp(
            max=model.manifest.max_source_tokens - 1
        )
        self._buckets: dict[tuple[int, int], _Bucket] = {}
        self.nbytes = sum(each.nbytes for each in (*self._sources, self._states, self._selected))

    def padded(self, length: int) -> int:
        return min(bucket_size(max(length, _MIN_PADDED_TOKENS)), self._model.longest_source)

    def max_sources(self, length: int) -> int:
        """How many sources of this padded length one pass takes."""
        return 1 << (self.tokens // length).bit_length() - 1

    def encode(self, sources: Sequence[Source], length: int) -> Tensor:
        """[caches, at least one for each source, length, inner]. The next pass overwrites it."""
        recorder = self._model.recorder
        count = 1 << (len(sources) - 1).bit_length() if recorder.on else len(sources)
        bucket = self._bucket(count, length)
        arrays = encoder_inputs([*sources, *[sources[0]] * (count - len(sources))], length)
        for tensor, array in zip(bucket.inputs, arrays.values(), strict=True):
            tensor.copy_(recorder.upload(array))
        bucket.run()
        return bucket.states

    def copy(self, states: Tensor, rows: Tensor, cache: Tensor, places: Tensor) -> None:
        """From these rows of a pass's states, which may recur, to these places in a pool's cache."""
        caches, _, length, inner = states.shape
        for some, to in zip(rows.split(self.max_sources(length)), places.split(self.max_sources(length)), strict=True):
            selected = self._selected[: caches * len(some) * length * inner].view(caches, -1, length, inner)
            cache.index_copy_(1, to, torch.index_select(states, 1, some, out=selected))

    def record(self, longest: int, count: int) -> None:
        """Record the passes for up to `count` sources of up to `longest` positions, the largest first."""
        self._lengths.fill_(1)
        for source in self._sources:
            source.zero_()
        lengths = [longest] if self._model.manifest.has_fixed_source_length else bucket_sizes(longest)
        for length in dict.fromkeys(map(self.padded, lengths)):
            for power in reversed(range((min(self.max_sources(length), count) - 1).bit_length() + 1)):
                self._bucket(1 << power, length).run()

    def _bucket(self, count: int, length: int) -> _Bucket:
        if (count, length) not in self._buckets:
            model, lengths = self._model, self._lengths[:count]
            sources = [
                flat[: count * math.prod(spec.shape(length))].view(count, *spec.shape(length))
                for spec, flat in zip(self._specs, self._sources, strict=True)
            ]
            names = ["source", *(spec.name for spec in self._specs[1:])]
            states = self._states[:, : count * length * model.inner].unflatten(1, (count, length, model.inner))
            inputs = {
                **dict(zip(names, sources, strict=True)),
                "lengths": lengths,
                "positions": self._positions[:length],
            }
            run = model.encode.bind(inputs, {f"source.{number}": state for number, state in enumerate(states)})
            self._buckets[count, length] = _Bucket([*sources, lengths], states, run)
        return self._buckets[count, length]
