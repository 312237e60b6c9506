"""The modules of the static engine, as `manifest.StaticGraphs` describes them.

Nothing here reads a value on the host or makes a tensor there, so that a pass can be recorded. Values are
[slots, queries, width] in the export's precision throughout.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqserve.export.torchscript.layers import Layers, save, scripted
from seqserve.families import transformer
from seqserve.families.transformer import Linear, Stack, Transformer, Weights
from seqserve.store.manifest import LOGIT_BLOCK, STATIC_MODULE, StaticGraphs


def emit(model: Transformer, folder: Path, dtype: torch.dtype) -> StaticGraphs:
    def integers(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.int64)

    graphs = StaticGraphs(
        encode=f"encode{STATIC_MODULE}", step=f"step{STATIC_MODULE}", source_size=len(model.encoder.embedding)
    )
    encode = _Encode(model, model.encoder, dtype)
    save(encode, (encode.stem.example(2), integers(2), integers(1) - 1), folder / graphs.encode)
    inner, count = model.decoder.heads * model.decoder.head_size, 4 * len(model.decoder.layers)
    inputs = integers(2, 3), integers(2, 1) - 1, integers(2), integers(2), integers(2), integers(2, 6)
    states = (torch.zeros(2, 6, inner, dtype=dtype) for _ in range(count))
    save(_Step(model, dtype), (*inputs, integers(2, 3, 6).bool(), *states), folder / graphs.step)
    return graphs


class _StaticLayers(Layers):
    def __init__(self, model: Transformer, stack: Stack, dtype: torch.dtype) -> None:
        super().__init__(model, stack, dtype, value_dtype=dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        query, key, value = (torch.unflatten(x, 2, (self.stack.heads, -1)).transpose(1, 2) for x in (query, key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=self.stack.attention_scale)
        return attended.transpose(1, 2).flatten(2)


class _Encode(_StaticLayers):
    def forward(self, source: Tensor, lengths: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        self.tokens, self.positions = self.stem.to_positions(source), positions
        like = self.stored(self.stack.layers[0].attention.norm.weight, dtype=self.dtype)
        self.bias = _padding(lengths, positions.unsqueeze(0), like)
        if self.stack.relative_bias is not None:
            self.bias = (self.bias + self.relative_bias(positions - positions.unsqueeze(1))).contiguous()
        return tuple(transformer.encode(self.model, self))

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = query_key_value.chunk(3, 2)
        return self.attend(query, key, value, self.bias)

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


class _Step(_StaticLayers):
    def __init__(self, model: Transformer, dtype: torch.dtype) -> None:
        super().__init__(model, model.decoder, dtype)
        size, width = model.head.weight.shape
        zeros = np.zeros((-size % LOGIT_BLOCK, width), np.float32)
        self.padding = Linear(zeros, None if model.head.bias is None else zeros[:, 0])  # of the head

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        lengths: Tensor,
        first_columns: Tensor,
        filled: Tensor,
        distances: Tensor,
        visible: Tensor,
        *states: Tensor,
    ) -> Tensor:
        self.tokens, self.positions = tokens, positions
        self.source, self.target = states[: len(states) // 2], states[len(states) // 2 :]
        self.columns = _columns(first_columns, tokens, states[0])
        self.source_bias = _padding(lengths, states[0], states[0])
        self.bias = _hidden(visible.unsqueeze(1), states[0])
        if self.stack.relative_bias is not None:
            self.bias = (self.bias + self.relative_bias(distances).transpose(0, 1).unsqueeze(2)).contiguous()
        return transformer.step(self.model, self)

    def look_up(self, table: Weights, ids: Tensor) -> Tensor:
        if table is not self.model.head.weight:
            return super().look_up(table, ids)
        return functional.embedding(ids, self.stored(table, self.padding.weight))  # shares the padded head's buffer

    def linear(self, x: Tensor, *layers: Linear, dtype: torch.dtype | None = None) -> Tensor:
        return super().linear(x, *layers, *([self.padding] if layers == (self.model.head,) else []))

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = query_key_value.chunk(3, 2)
        keys, values = self.target[2 * layer : 2 * layer + 2]
        return self.attend(
            query, keys.scatter_(1, self.columns, key), values.scatter_(1, self.columns, value), self.bias
        )

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        return self.attend(query, self.source[2 * layer], self.source[2 * layer + 1], self.source_bias)


@scripted
def _hidden(visible: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(visible, dtype=like.dtype).masked_fill_(~visible, float("-inf"))


@scripted
def _padding(lengths: Tensor, padded: Tensor, like: Tensor) -> Tensor:
    """[slots, 1, 1, columns of `padded`]: minus infinity from each slot's length on, and zero before it."""
    beyond = torch.arange(padded.size(1), device=lengths.device) >= lengths.view(-1, 1, 1, 1)
    return torch.zeros_like(beyond, dtype=like.dtype).masked_fill_(beyond, float("-inf"))


@scripted
def _columns(first_columns: Tensor, tokens: Tensor, state: Tensor) -> Tensor:
    """[slots, width, inner]: where each row writes in its slot's cache."""
    columns = first_columns.unsqueeze(1) + torch.arange(tokens.size(1), device=tokens.device)
    return columns.unsqueeze(2).expand(-1, -1, state.size(2))
