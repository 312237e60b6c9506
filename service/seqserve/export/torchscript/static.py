"""The modules of the static engine, as `manifest.StaticGraphs` describes them.

Nothing here reads a value on the host or makes a tensor there, so that a pass can be recorded. Values are
[slots, queries, width] in the export's precision throughout.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqserve.export.torchscript.standard import ACTIVATIONS, Layers, save, scripted
from seqserve.families import transformer
from seqserve.families.transformer import FeedForward, Linear, Norm, Transformer
from seqserve.store.manifest import LOGIT_BLOCK, STATIC_MODULE, StaticGraphs


def emit(model: Transformer, folder: Path, dtype: torch.dtype) -> StaticGraphs:
    def integers(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.int64)

    graphs = StaticGraphs(
        encode=f"encode{STATIC_MODULE}", step=f"step{STATIC_MODULE}", source_size=len(model.encoder.embedding)
    )
    source = integers(2, 1)
    if convolutions := model.encoder.convolutions:
        source = torch.zeros(2, convolutions[0].weight.shape[1], 2, dtype=dtype)
    save(_Encode(model, model.encoder, dtype), (source, integers(2), integers(1) - 1), folder / graphs.encode)
    inner, count = model.decoder.heads * model.decoder.head_size, 4 * len(model.decoder.layers)
    inputs = integers(2, 3), integers(2, 1) - 1, integers(2), integers(2), integers(2), integers(2, 6)
    states = (torch.zeros(2, 6, inner, dtype=dtype) for _ in range(count))
    save(_Step(model, dtype), (*inputs, integers(2, 3, 6).bool(), *states), folder / graphs.step)
    return graphs


class _Layers(Layers):
    def look_up(self) -> Tensor:
        return functional.embedding(self.tokens, self.stored(self.stack.embedding, dtype=self.dtype))

    def embed(self) -> Tensor:
        x = self.look_up()
        if self.stack.embedding_scale != 1:
            x = _scaled(x, float(self.stack.embedding_scale))
        if self.stack.positions is not None:
            x = x + functional.embedding(self.positions, self.stored(self.stack.positions, dtype=self.dtype))
        return x

    def linear(self, x: Tensor, *layers: Linear, dtype: torch.dtype | None = None) -> Tensor:
        weight = self.stored(*(layer.weight for layer in layers), dtype=self.dtype)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        return functional.linear(x, weight, self.stored(*biases, dtype=self.dtype) if biases else None)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        weight, shape = self.stored(norm.weight, dtype=self.dtype), [len(norm.weight)]
        if norm.bias is None:
            return functional.rms_norm(x, shape, weight, norm.epsilon)
        return functional.layer_norm(x, shape, weight, self.stored(norm.bias, dtype=self.dtype), norm.epsilon)

    def feed_forward(self, x: Tensor, block: FeedForward) -> Tensor:
        hidden = ACTIVATIONS[self.stack.activation](self.linear(x, block.up))
        return self.linear(hidden * self.linear(x, block.gate) if block.gate else hidden, block.down)

    def relative_bias(self, distances: Tensor) -> Tensor:
        assert self.stack.relative_bias is not None
        return _relative(self.stored(self.stack.relative_bias, dtype=self.dtype), distances)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        query, key, value = (torch.unflatten(x, 2, (self.stack.heads, -1)).transpose(1, 2) for x in (query, key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=self.stack.attention_scale)
        return attended.transpose(1, 2).flatten(2)


class _Encode(_Layers):
    def forward(self, source: Tensor, lengths: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        self.tokens, self.positions = source, positions
        like = self.stored(self.stack.layers[0].attention.norm.weight, dtype=self.dtype)
        self.bias = _padding(lengths, positions.unsqueeze(0), like)
        if self.stack.relative_bias is not None:
            self.bias = (self.bias + self.relative_bias(positions - positions.unsqueeze(1))).contiguous()
        return tuple(transformer.encode(self.model, self))

    def look_up(self) -> Tensor:
        if not self.stack.convolutions:
            return super().look_up()
        x = self.tokens
        for stride, layer in enumerate(self.stack.convolutions, 1):
            assert layer.bias is not None
            weight, bias = (self.stored(each, dtype=self.dtype) for each in (layer.weight, layer.bias))
            x = functional.gelu(functional.conv1d(x, weight, bias, stride, 1))
        return x.transpose(1, 2)

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = query_key_value.chunk(3, 2)
        return self.attend(query, key, value, self.bias)

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


class _Step(_Layers):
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

    def look_up(self) -> Tensor:
        if self.stack.embedding is not self.model.head.weight:
            return super().look_up()
        return functional.embedding(
            self.tokens, self.stored(self.stack.embedding, self.padding.weight, dtype=self.dtype)
        )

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
def _scaled(x: Tensor, scale: float) -> Tensor:
    """A trace would keep the number as a tensor on the host."""
    return x * scale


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


@scripted
def _relative(table: Tensor, distances: Tensor) -> Tensor:
    reach = table.size(1) // 2
    return table[:, distances.clamp(-reach, reach) + reach]
