"""The dynamic engine's two modules. Values are float32 [tokens, width] between operations."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from seqserve.export.torchscript.layers import Layers, save, scripted, to
from seqserve.families import transformer
from seqserve.families.transformer import Transformer
from seqserve.store.manifest import Graphs

_BEAM_WIDTHS = [1, 2, 3, 4, 5]  # any would run, but each is probed at load; a wider search takes several slots


def emit(model: Transformer, folder: Path, dtype: torch.dtype) -> Graphs:
    graphs = Graphs(form="standard", encode="encode.pt", step="step.pt", packed=True, beam_widths=_BEAM_WIDTHS)
    tokens, lengths = torch.zeros(1, dtype=torch.int64), torch.ones(1, dtype=torch.int64)
    states = [torch.zeros([abs(size) for size in state.shape], dtype=dtype) for state in model.states()]
    encode = _Encode(model, model.encoder, dtype)
    save(encode, (encode.stem.example(1), lengths), folder / graphs.encode)
    save(_Step(model, model.decoder, dtype), (tokens, tokens.clone(), lengths, *states), folder / graphs.step)
    return graphs


class _StandardLayers(Layers):
    def by_head(self, x: Tensor) -> Tensor:
        """[..., heads * head_size] as [..., heads, head_size], in the state's type."""
        return torch.unflatten(to(x, self.dtype), -1, (-1, self.stack.head_size))


class _Encode(_StandardLayers):
    """Matrix products run on real tokens; only attention sees padding."""

    def forward(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        columns = _columns(lengths)
        self.inputs, self.positions = (columns < lengths[:, None]).nonzero().unbind(1)
        self.tokens = _pick(self.stem.to_positions(source), self.inputs, self.positions)
        # Where each padded place finds its token. Padding repeats the last one, and is masked.
        self.places = (lengths.cumsum(0) - lengths)[:, None] + torch.minimum(columns, lengths[:, None] - 1)
        self.bias = _mask(columns, lengths)
        if self.stack.relative_bias is not None:
            self.bias = self.bias + self.relative_bias(columns - columns[:, None])
        shape = (-1, self.model.decoder.head_size)
        return tuple(to(x, self.dtype).unflatten(1, shape) for x in transformer.encode(self.model, self))

    def self_attention(self, query_key_value: Tensor, layer: int) -> Tensor:
        padded = self.by_head(functional.embedding(self.places, query_key_value)).transpose(1, 2)
        query, key, value = padded.chunk(3, 1)
        attended = functional.scaled_dot_product_attention(
            query, key, value, to(self.bias, self.dtype), scale=self.stack.attention_scale
        )
        return to(_pick(attended.transpose(1, 2), self.inputs, self.positions).flatten(1))

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


class _Step(_StandardLayers):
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
        weights = to((scores + self.target_bias).softmax(3), self.dtype)
        return to(torch.addcmul(weights[..., 1:] @ past_value, weights[..., :1], value).flatten(1))

    def cross_attention(self, query: Tensor, layer: int) -> Tensor:
        """An input's beams are its query positions."""
        key, value = self.source[2 * layer : 2 * layer + 2]
        query = _by_input(self.by_head(query), key).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(
            query, key, value, to(self.source_bias, self.dtype), scale=self.stack.attention_scale
        )
        return to(attended.transpose(1, 2).flatten(2).flatten(0, 1))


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
