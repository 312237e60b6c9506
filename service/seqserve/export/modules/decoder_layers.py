"""Reads a decoder made of `nn.TransformerDecoderLayer`s as the neutral Transformer, which is served with a cache.

The code around the layers is the user's own, so it is measured and not read: the embeddings are what reaches the first
layer for each token and position, and the head is what becomes of each channel after the last. `cached.py` checks that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seqserve.export.modules.calls import ModuleCalls
from seqserve.families.transformer import (
    Activation,
    Attention,
    FeedForward,
    Layer,
    Linear,
    Norm,
    Stack,
    Transformer,
    Weights,
)

_ROWS_A_CALL = 1024
_HEAD_SIZE_MULTIPLE = 8  # for ONNX Runtime's fused attention
_IMPULSE = 1024.0  # large beside the head's bias, so that subtracting that costs no precision
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


class _Call(NamedTuple):
    module: nn.Module
    x: Tensor
    result: Tensor


class _Reached(Exception):
    """Ends a decoder's run early."""


def has_layers(decoder: nn.Module) -> bool:
    """Eager or compiled."""
    return any(
        isinstance(part, nn.TransformerDecoderLayer) or getattr(part, "original_name", "") == "TransformerDecoderLayer"
        for part in decoder.modules()
    )


def arguments_of(module: nn.Module, run: Callable[[], object]) -> list[Tensor]:
    """What a layer or a norm is first given during `run`, which stops there."""
    seen: list[Tensor] = []

    def stop(_: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        seen.extend(_given(arguments, named))
        raise _Reached

    with module.register_forward_pre_hook(stop, with_kwargs=True), suppress(_Reached):
        run()
    return seen


def _given(arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Tensor]:
    return [*arguments, *(named[name] for name in ("input", "tgt", "memory") if name in named)]


def read(calls: ModuleCalls, max_target: int) -> tuple[Transformer, nn.TransformerDecoderLayer]:
    """The decoder behind an encoder of no layers, and its first layer. It raises whatever the user's code does."""
    start = torch.tensor([[calls.tokens.start]])
    with _recording(calls.decoder) as seen:
        _runner(calls, 1)(start)
    places = [place for place, call in enumerate(seen) if isinstance(call.module, nn.TransformerDecoderLayer)]
    if not places:
        raise ValueError("its layers are TorchScript, or are never called")
    layers: list[Any] = [seen[place].module for place in places]
    first, entry = layers[0], seen[places[0]].x.flatten()
    before = next((call.module for call in seen[: places[0]] if torch.equal(call.result.flatten(), entry)), None)
    after = next((call.module for call in seen[places[-1] + 1 :]), None)

    embedding, positions = _embeddings(calls, before or first, max_target)
    decoder = Stack(
        embedding=embedding,
        layers=[_layer(layer) for layer in layers],
        heads=first.self_attn.num_heads,
        attention_scale=first.self_attn.head_dim**-0.5,
        activation=_activation(first),
        pre_norm=first.norm_first,
        positions=positions,
        embedding_norm=_norm(before) if before else None,
        final_norm=_norm(after) if after else None,
    )
    encoder = Stack(embedding[:0], [], decoder.heads, 1, decoder.activation, pre_norm=False)
    return Transformer(encoder, decoder, _head(calls, after or layers[-1], len(entry))), first


def _runner(calls: ModuleCalls, rows: int) -> Callable[[Tensor], Tensor]:
    """From targets of this many rows to their logits."""
    tokens, lengths = calls.tokens.sources([1])
    tokens, lengths = tokens.repeat(rows, 1), lengths.repeat(rows)
    memory = calls.run_encoder(calls.encoder, tokens, lengths)
    return lambda target: calls.run_decoder(calls.decoder, target, None, memory, lengths)[0]


@contextmanager
def _recording(decoder: nn.Module) -> Iterator[list[_Call]]:
    """The calls of the layers, and of the norms outside them, in order."""
    seen: list[_Call] = []

    def record(module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any], result: Tensor) -> None:
        seen.append(_Call(module, _given(arguments, named)[0], result))

    layers = [part for part in decoder.modules() if isinstance(part, nn.TransformerDecoderLayer)]
    inside = {part for layer in layers for part in layer.modules()}
    norms = [part for part in decoder.modules() if isinstance(part, nn.LayerNorm) and part not in inside]
    with ExitStack() as hooks:
        for part in (*layers, *norms):
            hooks.enter_context(part.register_forward_hook(record, with_kwargs=True))
        yield seen


def _embeddings(calls: ModuleCalls, entrance: nn.Module, max_target: int) -> tuple[Weights, Weights]:
    """Two tables, of tokens and of positions, whose sum `entrance` is given."""

    def entering(run: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
        return arguments_of(entrance, partial(run, target))[0].flatten(0, 1)

    size = calls.vocabulary_size
    rows = min(size, _ROWS_A_CALL)
    run, ids = _runner(calls, rows), torch.arange(-(-size // rows) * rows) % size
    tokens = torch.cat([entering(run, each[:, None]) for each in ids.split(rows)])[:size]
    tokens -= tokens.mean(0)  # or each would hold the first position too, which int8 would round with it
    positions = entering(_runner(calls, 1), torch.full([1, max_target], calls.tokens.start))
    return _array(tokens), _array(positions - tokens[calls.tokens.start])


class _WithoutLogSoftmax(TorchFunctionMode):
    """The engine normalises logits by itself."""

    def __torch_function__(self, function: Any, types: Any, arguments: Sequence[Any] = (), named: Any = None) -> Any:
        skipped = function in (functional.log_softmax, torch.log_softmax, Tensor.log_softmax)
        return arguments[0] if skipped else function(*arguments, **named or {})


def _head(calls: ModuleCalls, last: nn.Module, width: int) -> Linear:
    impulses = torch.cat([_IMPULSE * torch.eye(width), torch.zeros(1, width)])
    run = _runner(calls, len(impulses))
    with last.register_forward_hook(lambda _, __, result: impulses.view(result.shape).clone()), _WithoutLogSoftmax():
        logits = run(torch.full([len(impulses), 1], calls.tokens.start))[:, 0]
    weight = ((logits[:-1] - logits[-1]) / _IMPULSE).nan_to_num(0)  # a banned token is minus infinity throughout
    return Linear(_array(weight.T), _array(logits[-1]))


def _layer(layer: nn.TransformerDecoderLayer) -> Layer:
    up, down = (_linear(each.weight, each.bias) for each in (layer.linear1, layer.linear2))
    return Layer(
        _attention(layer.self_attn, layer.norm1),
        FeedForward(_norm(layer.norm3), up, down),
        _attention(layer.multihead_attn, layer.norm2),
    )


def _attention(attention: nn.MultiheadAttention, norm: nn.Module) -> Attention:
    def widened(x: Tensor) -> Tensor:
        """Each head's share of the last axis, filled up with zeros."""
        heads = x.unflatten(-1, (attention.num_heads, -1))
        return functional.pad(heads, (0, -attention.head_dim % _HEAD_SIZE_MULTIPLE)).flatten(-2)

    weights = attention.in_proj_weight
    biases = torch.zeros(len(weights)) if attention.in_proj_bias is None else attention.in_proj_bias
    query, key, value = (
        _linear(widened(weight.T).T, widened(bias))
        for weight, bias in zip(weights.chunk(3), biases.chunk(3), strict=True)
    )
    return Attention(
        _norm(norm), query, key, value, _linear(widened(attention.out_proj.weight), attention.out_proj.bias)
    )


def _activation(layer: nn.TransformerDecoderLayer) -> Activation:
    x = torch.linspace(-4, 4, 33)
    for name, function in _ACTIVATIONS.items():
        if torch.allclose(layer.activation(x.clone()), function(x), atol=1e-6):
            return name
    raise ValueError("its activation is not ReLU, GELU or SiLU")


def _linear(weight: Tensor, bias: Tensor | None) -> Linear:
    return Linear(_array(weight), None if bias is None else _array(bias))


def _norm(norm: nn.Module) -> Norm:
    if not isinstance(norm, nn.LayerNorm):
        raise ValueError("one of its norms is not nn.LayerNorm")
    weight = torch.ones(norm.normalized_shape) if norm.weight is None else norm.weight
    return Norm(_array(weight), _array(torch.zeros_like(weight) if norm.bias is None else norm.bias), norm.eps)


def _array(tensor: Tensor) -> Weights:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)
