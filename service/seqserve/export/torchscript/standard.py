"""The dynamic engine's two modules.

The passes are traced. Whatever depends on a size or a device is in a scripted function, which a trace calls
instead of recording, so neither is fixed in the files.
"""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqserve.families import transformer
from seqserve.families.transformer import FeedForward, Linear, Norm, Stack, Transformer, Weights
from seqserve.store.manifest import Graphs

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_BEAM_WIDTHS = [1, 2, 3, 4, 5]  # any would run, but each is probed at load; a wider search takes several slots
_Function = TypeVar("_Function")


def emit(model: Transformer, folder: Path, dtype: torch.dtype) -> Graphs:
    graphs = Graphs(form="standard", encode="encode.pt", step="step.pt", packed=True, beam_widths=_BEAM_WIDTHS)
    tokens, lengths = torch.zeros(1, dtype=torch.int64), torch.ones(1, dtype=torch.int64)
    states = [torch.zeros([abs(size) for size in state.shape], dtype=dtype) for state in model.states()]
    if convolutions := model.encoder.convolutions:
        features = torch.zeros(1, convolutions[0].weight.shape[1], 2)
        save(_EncodeSpeech(model, model.encoder, dtype), (features, lengths), folder / graphs.encode)
    else:
        save(_Encode(model, model.encoder, dtype), (tokens[None], lengths), folder / graphs.encode)
    save(_Step(model, model.decoder, dtype), (tokens, tokens.clone(), lengths, *states), folder / graphs.step)
    return graphs


def save(module: torch.nn.Module, example: tuple[Tensor, ...], path: Path) -> None:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of TorchScript's deprecation
        module(*example)  # registers the weights
        traced: Any = torch.jit.trace(module.eval(), example, check_trace=False)
        with path.open("wb") as file:  # given a path, torch aborts the process when the disk is full
            torch.jit.save(traced, file)


class Layers(torch.nn.Module):
    """`transformer.Operations`. Values are float32 between operations, whatever the precision within them."""

    tokens: Tensor
    positions: Tensor

    def __init__(self, model: Transformer, stack: Stack, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.stack, self.dtype = model, stack, dtype
        self._names: dict[Hashable, str] = {}

    def stored(self, *arrays: Weights, dtype: torch.dtype = torch.float32) -> Tensor:
        """The arrays end to end, as a buffer. A head tied to the embedding is stored once."""
        key = (*map(id, arrays), dtype)
        if key not in self._names:
            self._names[key] = f"weight_{len(self._names)}"
            whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            self.register_buffer(self._names[key], torch.from_numpy(whole).to(dtype))
        buffer: Tensor = getattr(self, self._names[key])
        return buffer

    def look_up(self) -> Tensor:
        return _to(functional.embedding(self.tokens, self.stored(self.stack.embedding, dtype=self.dtype)))

    def embed(self) -> Tensor:
        x = self.look_up()
        if self.stack.embedding_scale != 1:
            x = x * self.stack.embedding_scale
        if self.stack.positions is not None:
            x = x + functional.embedding(self.positions, self.stored(self.stack.positions))
        return x

    def linear(self, x: Tensor, *layers: Linear, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or self.dtype
        weight = self.stored(*(layer.weight for layer in layers), dtype=dtype)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        return _to(functional.linear(_to(x, dtype), weight, self.stored(*biases, dtype=dtype) if biases else None))

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        if norm.bias is None:
            return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.epsilon) * self.stored(norm.weight)
        weight, bias = self.stored(norm.weight), self.stored(norm.bias)
        return functional.layer_norm(x, [len(norm.weight)], weight, bias, norm.epsilon)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        return residual + x

    def feed_forward(self, x: Tensor, block: FeedForward) -> Tensor:
        hidden = ACTIVATIONS[self.stack.activation](self.linear(x, block.up))
        if block.gate:
            hidden = hidden * self.linear(x, block.gate)
        # T5, the family without biases, has outliers here that overflow float16.
        return self.linear(hidden, block.down, dtype=torch.float32 if block.norm.bias is None else None)

    def by_head(self, x: Tensor) -> Tensor:
        """[..., heads * head_size] as [..., heads, head_size], in the state's type."""
        return torch.unflatten(_to(x, self.dtype), -1, (-1, self.stack.head_size))

    def relative_bias(self, distances: Tensor) -> Tensor:
        """T5's attention bias for key minus query positions, as [heads, *distances.shape]."""
        assert self.stack.relative_bias is not None
        reach = self.stack.relative_bias.shape[1] // 2
        return _look_up(self.stored(self.stack.relative_bias), distances.clamp(-reach, reach) + reach)


class _Encode(Layers):
    """Matrix products run on real tokens; only attention sees padding."""

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        columns = _columns(lengths)
        self.inputs, self.positions = (columns < lengths[:, None]).nonzero().unbind(1)
        self.tokens = _pick(tokens, self.inputs, self.positions)
        # Where each padded place finds its token. Padding repeats the last one, and is masked.
        self.places = (lengths.cumsum(0) - lengths)[:, None] + torch.minimum(columns, lengths[:, None] - 1)
        self.bias = _mask(columns, lengths)
        if self.stack.relative_bias is not None:
            self.bias = self.bias + self.relative_bias(columns - columns[:, None])
        shape = (-1, self.model.decoder.head_size)
        return tuple(_to(x, self.dtype).unflatten(1, shape) for x in transformer.encode(self.model, self))

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        padded = self.by_head(functional.embedding(self.places, query_key_value)).transpose(1, 2)
        query, key, value = padded.chunk(3, 1)
        attended = functional.scaled_dot_product_attention(
            query, key, value, _to(self.bias, self.dtype), scale=self.stack.attention_scale
        )
        return _to(_pick(attended.transpose(1, 2), self.inputs, self.positions).flatten(1))

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


class _EncodeSpeech(_Encode):
    """Convolutions make the embeddings, which then take the way of tokens."""

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        for stride, layer in enumerate(self.stack.convolutions, 1):
            assert layer.bias is not None
            features = functional.conv1d(features, self.stored(layer.weight), self.stored(layer.bias), stride, 1)
            features = functional.gelu(features)
        return super().forward(features.transpose(1, 2), lengths)

    def look_up(self) -> Tensor:
        return self.tokens


class _Step(Layers):
    """The state is read where it lies, up to its longest row, and never copied."""

    def forward(self, tokens: Tensor, positions: Tensor, lengths: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        self.tokens, self.positions = tokens, positions
        past, source = _columns(positions), _columns(lengths)
        half = len(states) // 2
        self.source = [_as_long_as(state, source) for state in states[:half]]
        self.target = [_as_long_as(state, past) for state in states[half:]]
        self.source_bias = _mask(source, lengths)
        self.target_bias = functional.pad(_mask(past, positions), (1, 0))  # the new position comes first
        if self.stack.relative_bias is not None:
            distances = functional.pad(past - positions[:, None], (1, 0))
            self.target_bias = self.target_bias + self.relative_bias(distances).transpose(0, 1).unsqueeze(2)
        self.written: list[Tensor] = []
        return transformer.step(self.model, self), *self.written

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        query, key, value = self.by_head(query_key_value).unsqueeze(2).chunk(3, 1)  # [rows, heads, 1, head_size]
        self.written += [key.squeeze(2), value.squeeze(2)]
        past_key, past_value = self.target[2 * layer : 2 * layer + 2]
        query = query * self.stack.attention_scale
        scores = torch.cat([(query * key).sum(3, keepdim=True), query @ past_key.transpose(2, 3)], 3)
        weights = _to((scores + self.target_bias).softmax(3), self.dtype)
        return _to(torch.addcmul(weights[..., 1:] @ past_value, weights[..., :1], value).flatten(1))

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        """An input's beams are its query positions."""
        key, value = self.source[2 * layer : 2 * layer + 2]
        query = _by_input(self.by_head(query), key).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(
            query, key, value, _to(self.source_bias, self.dtype), scale=self.stack.attention_scale
        )
        return _to(attended.transpose(1, 2).flatten(2).flatten(0, 1))


def scripted(function: _Function) -> _Function:
    return cast(_Function, torch.jit.script_if_tracing(function))


def _to(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


@scripted
def _columns(lengths: Tensor) -> Tensor:
    return torch.arange(max(int(lengths.max()), 1), device=lengths.device)


@scripted
def _mask(columns: Tensor, lengths: Tensor) -> Tensor:
    """[rows, 1, 1, columns]: minus infinity from each row's length on, and zero before it."""
    return torch.where(columns < lengths.view(-1, 1, 1, 1), 0.0, float("-inf"))


@scripted
def _as_long_as(state: Tensor, columns: Tensor) -> Tensor:
    return state.narrow(2, 0, columns.size(0))


@scripted
def _by_input(query: Tensor, source: Tensor) -> Tensor:
    return torch.unflatten(query, 0, [source.size(0), -1])


@scripted
def _pick(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return x[rows, columns]


@scripted
def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    return table[:, indices]
