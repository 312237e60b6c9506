"""The `align` module, as `Manifest.alignment` describes it: the encoder, and the decoder over a whole target."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from seqserve.export.torchscript.layers import Layers, save, scripted, to
from seqserve.families import transformer
from seqserve.families.transformer import Transformer


def emit(model: Transformer, path: Path, dtype: torch.dtype) -> None:
    depth = max(layer for layer, _ in model.alignment_heads) + 1
    module = _Align(replace(model, decoder=replace(model.decoder, layers=model.decoder.layers[:depth])), dtype)
    save(module, (module.encoder.stem.example(1), torch.ones(1, dtype=torch.int64), torch.arange(2)), path)


class _Pass(Layers):
    """One stack over one sequence, which has no padding. Values are float32 [tokens, width] between operations."""

    source: list[Tensor]
    weights: list[Tensor]  # of each layer's cross-attention, [heads, target, source]

    def begin(self, tokens: Tensor) -> None:
        self.tokens, self.positions, self.weights = tokens, _positions(tokens), []

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = self._by_head(query_key_value).unsqueeze(0).chunk(3, 1)
        attended = functional.scaled_dot_product_attention(
            query, key, value, is_causal=self.stack is self.model.decoder, scale=self.stack.attention_scale
        )
        return to(attended[0].transpose(0, 1).flatten(1))

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        key, value = map(self._by_head, self.source[2 * layer : 2 * layer + 2])
        self.weights.append(to(self._by_head(query * self.stack.attention_scale) @ key.transpose(1, 2)).softmax(2))
        return to((to(self.weights[-1], self.dtype) @ value).transpose(0, 1).flatten(1))

    def _by_head(self, x: Tensor) -> Tensor:
        return torch.unflatten(to(x, self.dtype), -1, (-1, self.stack.head_size)).transpose(0, 1)


class _Align(torch.nn.Module):
    def __init__(self, model: Transformer, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model
        self.encoder, self.decoder = _Pass(model, model.encoder, dtype), _Pass(model, model.decoder, dtype)

    def forward(self, source: Tensor, lengths: Tensor, tokens: Tensor) -> Tensor:
        self.encoder.begin(self.encoder.stem.to_positions(source)[0])
        self.decoder.source = transformer.encode(self.model, self.encoder)
        self.decoder.begin(tokens)
        transformer.decode(self.model, self.decoder)
        return torch.stack([self.decoder.weights[layer][head] for layer, head in self.model.alignment_heads])


@scripted
def _positions(tokens: Tensor) -> Tensor:
    return torch.arange(tokens.size(0), device=tokens.device)
