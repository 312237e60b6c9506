"""A user's own `encode` and `step` in int8, on the native operators. Their state is in slots, as on stock ones."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqserve.engine.dynamic.decoder import GraphDecoder, SlotPool
from seqserve.engine.dynamic.pool import Indices, Ranked
from seqserve.runtimes.arrays import NativeOps
from seqserve.runtimes.graph import Array
from seqserve.runtimes.native import MAX_TOP_K, WANTED, Kernels
from seqserve.runtimes.native.graph import PackedGraph
from seqserve.runtimes.native.image import Image
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Graphs, Manifest


class NativeGraphDecoder(GraphDecoder):
    def __init__(self, folder: Path, manifest: Manifest, graphs: Graphs, options: RuntimeOptions) -> None:
        assert options.native
        kernels, options = Kernels(options.native), replace(options, weights_folder=folder)
        image = Image(folder, {graphs.encode: "products", graphs.step: "ranked"}, kernels)
        encode, self._ranking = PackedGraph(image, graphs.encode, options), _RankingStep(image, graphs.step, options)
        opened = {folder / graphs.encode: encode, folder / graphs.step: self._ranking}
        super().__init__(folder, manifest, graphs, opened.__getitem__)
        self.arrays = NativeOps(kernels)
        self._max_top_k = min(MAX_TOP_K, manifest.vocabulary_size)

    def pool(self, width: int) -> SlotPool:
        return _RankingPool(self, width, self._ranking, self._max_top_k)


class _RankingStep(PackedGraph):
    """It runs as the stored step does. `Top`'s input and outputs are attributes."""

    wanted: Indices | None = None  # [rows, 2], as in c/operators.c
    ranked: list[Array]

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        wanted = np.zeros((len(inputs["tokens"]), 2), np.int64) if self.wanted is None else self.wanted
        outputs = super().run({**inputs, WANTED: wanted}, into)
        self.ranked = outputs[-2:]
        return outputs[:-2]


class _RankingPool(SlotPool):
    def __init__(self, decoder: GraphDecoder, width: int, step: _RankingStep, max_top_k: int) -> None:
        super().__init__(decoder, width)
        self._step, self.max_top_k = step, max_top_k

    def ranked_step(self, tokens: Indices, positions: Indices, normalized: list[int], count: int) -> Ranked:
        self._step.wanted = np.full((len(tokens), 2), (count, 0), np.int64)
        self._step.wanted[normalized, 1] = 1
        try:
            self.step(tokens, positions)
        finally:
            self._step.wanted = None
        values, columns = self._step.ranked
        return values[:, :count], columns[:, :count]
