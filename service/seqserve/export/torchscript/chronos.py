"""Chronos-Bolt as one TorchScript module. Values are [rows, positions, width]."""

from pathlib import Path

import torch
from torch import Tensor

from seqserve.export.torchscript.layers import ACTIVATIONS, Layers, save, scripted
from seqserve.families import chronos
from seqserve.families.chronos import Chronos, Residual
from seqserve.store.manifest import Precision


def emit(model: Chronos, folder: Path, precision: Precision) -> None:
    save(_Module(model, getattr(torch, precision)), (torch.zeros(2, 3 * model.config.patch),), folder / "model.pt")


class _Module(Layers):
    embedded: Tensor
    memory: Tensor

    def __init__(self, model: Chronos, dtype: torch.dtype) -> None:
        super().__init__(model.transformer, model.transformer.encoder, dtype)
        self._chronos = model

    def forward(self, history: Tensor) -> Tensor:
        model, self.stack = self._chronos, self.model.encoder
        features, visible = _masked(history, model.config.patch)
        patches = self.residual(features, model.patches)
        if model.last is not None:
            patches, visible = _appended(patches, visible, self.stored(model.last))
        self._hidden = visible.log()[:, None, None]  # 0, or minus infinity
        self._bias = self.relative_bias(_distances(visible)) + self._hidden
        flat = chronos.forecast(model, self, patches, _for_each_row(self.stored(model.start), history))
        return torch.unflatten(flat.flatten(1), 1, (len(model.config.quantiles), -1)).transpose(1, 2).contiguous()

    def embed(self) -> Tensor:
        return self.embedded

    def residual(self, x: Tensor, block: Residual) -> Tensor:
        hidden = ACTIVATIONS[self.stack.activation](self.linear(x, block.hidden))
        return self.linear(hidden, block.output) + self.linear(x, block.skip)

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = query_key_value.chunk(3, -1)
        return _attend(query, key, value, self._bias, self.stack.heads) if self.stack is self.model.encoder else value

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        block = self.stack.layers[layer].cross_attention
        assert block
        key, value = self.linear(self.memory, block.key), self.linear(self.memory, block.value)
        return _attend(query, key, value, self._hidden, self.stack.heads)


@scripted
def _masked(history: Tensor, patch: int) -> tuple[Tensor, Tensor]:
    padding = torch.full([history.size(0), -history.size(1) % patch], float("nan"), device=history.device)
    history = torch.cat([padding, history], 1).unflatten(1, [-1, patch])
    mask = history.isnan().logical_not().float()
    return torch.cat([history.float().nan_to_num(0.0), mask], 2), mask.amax(2)


@scripted
def _for_each_row(embedding: Tensor, rows: Tensor) -> Tensor:
    return embedding.expand(rows.size(0), 1, -1)


@scripted
def _appended(patches: Tensor, visible: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    rows = patches.size(0)
    return torch.cat([patches, last.expand(rows, 1, -1)], 1), torch.cat([visible, visible.new_ones(rows, 1)], 1)


@scripted
def _distances(visible: Tensor) -> Tensor:
    columns = torch.arange(visible.size(1), device=visible.device)
    return columns - columns[:, None]


@scripted
def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int) -> Tensor:
    parts = [each.unflatten(2, [heads, -1]).transpose(1, 2) for each in [query, key, value]]
    attended = torch.nn.functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], bias, scale=1.0)
    return attended.transpose(1, 2).flatten(2)
