"""The encoder-decoder Transformer, written once: a neutral description, and its two passes over a few operations."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqserve.store.manifest import Precision, State

Weights = NDArray[np.float32]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
T = TypeVar("T")


@dataclass(eq=False)
class Linear:
    weight: Weights  # [out, in]
    bias: Weights | None = None


@dataclass(eq=False)
class Norm:
    """A layer norm; without a bias, a root-mean-square norm."""

    weight: Weights
    bias: Weights | None
    epsilon: float


@dataclass(eq=False)
class RelativePositions:
    """Shaw's: added to each head's keys and values, by key minus query position, clipped to ±reach."""

    keys: Weights  # [2 * reach + 1, head_size]
    values: Weights


@dataclass(eq=False)
class Attention:
    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    relative: RelativePositions | None = field(default=None, kw_only=True)  # only the standard ONNX form has these


@dataclass(eq=False)
class FeedForward:
    """down(activation(up(x)) * gate(x))"""

    norm: Norm
    up: Linear
    down: Linear
    gate: Linear | None = None


@dataclass(eq=False)
class Layer:
    attention: Attention
    feed_forward: FeedForward
    cross_attention: Attention | None = None


@dataclass(eq=False)
class Stack:
    embedding: Weights  # [vocabulary, width]; tied embeddings are one object
    layers: list[Layer]
    heads: int
    attention_scale: float  # multiplies the product of queries and keys
    activation: Activation
    pre_norm: bool  # a block's norm comes before it, rather than after its residual sum
    embedding_scale: float = 1.0
    positions: Weights | None = None  # [length, width], from position 0
    relative_bias: Weights | None = None  # [heads, 2 * reach + 1] by key minus query position, clipped to ±reach
    embedding_norm: Norm | None = None
    final_norm: Norm | None = None
    # Speech: these turn features into embeddings, and `embedding` is empty. Each has a weight of [out, in, 3] and one
    # frame of padding, and the activation GELU. The first has stride 1 and the second stride 2.
    convolutions: list[Linear] = field(default_factory=list)

    @property
    def head_size(self) -> int:
        return int(self.layers[0].attention.query.weight.shape[0]) // self.heads


@dataclass(eq=False)
class Transformer:
    encoder: Stack
    decoder: Stack
    head: Linear  # any scale on the decoder's output is folded into its final norm
    alignment_heads: list[tuple[int, int]] = field(default_factory=list)  # as in `manifest.Speech`

    @property
    def has_relative_positions(self) -> bool:
        return any(layer.attention.relative for layer in (*self.encoder.layers, *self.decoder.layers))

    def states(self, precision: Precision = "float32") -> list[State]:
        """Each layer's cross-attention key and value, then each layer's self-attention key and value.

        Every step reads all of the source's, so in int8 they are bytes, and their scales come last.
        """
        heads, size = self.decoder.heads, self.decoder.head_size
        parts = [f"{layer}.{part}" for layer in range(len(self.decoder.layers)) for part in ("key", "value")]
        cache = partial(State, shape=[-1, heads, -1, size], length_axis=2)  # [rows, heads, capacity, head_size]
        states = [cache(name=f"source.{part}", kind="source", dtype=precision) for part in parts]
        target_dtype: Precision = "float32" if precision == "int8" else precision
        states += [cache(name=f"target.{part}", kind="target", dtype=target_dtype) for part in parts]
        if precision == "int8":
            states += [State(name=f"source.{part}.scale", kind="source", shape=[-1, 1, heads * size]) for part in parts]
        return states


class Operations(Protocol[T]):
    """What an emitter supplies for one stack. It knows the tokens, positions and state; values are [tokens, width]."""

    def embed(self) -> T:
        """Scaled token embeddings or convolved features, plus position embeddings where the stack has them."""

    def linear(self, x: T, *layers: Linear) -> T:
        """The layers' outputs side by side, as one product."""

    def norm(self, x: T, norm: Norm) -> T: ...

    def add(self, residual: T, x: T) -> T: ...

    def feed_forward(self, x: T, block: FeedForward) -> T:
        """The block without its norm. It is one operation because its precision needs care as a whole."""

    def self_attention(self, query_key_value: T, layer: int) -> T: ...

    def cross_attention(self, query: T, layer: int) -> T: ...


def encode(model: Transformer, ops: Operations[T]) -> list[T]:
    """The source states, in the order of `Transformer.states`, each as [tokens, heads * head_size]."""
    memory = run(model.encoder, ops)
    blocks = [layer.cross_attention for layer in model.decoder.layers if layer.cross_attention]
    return [ops.linear(memory, part) for block in blocks for part in (block.key, block.value)]


def step(model: Transformer, ops: Operations[T]) -> T:
    """The logits of each row's next token."""
    return ops.linear(decode(model, ops), model.head)


def decode(model: Transformer, ops: Operations[T]) -> T:
    """The decoder's output, before the head."""
    return run(model.decoder, ops)


def run(stack: Stack, ops: Operations[T]) -> T:
    """One stack, from its embeddings to its final norm."""

    def enter(x: T, norm: Norm) -> T:
        return ops.norm(x, norm) if stack.pre_norm else x

    def leave(x: T, update: T, norm: Norm) -> T:
        return ops.add(x, update) if stack.pre_norm else ops.norm(ops.add(x, update), norm)

    x = ops.embed()
    if stack.embedding_norm:
        x = ops.norm(x, stack.embedding_norm)
    for index, layer in enumerate(stack.layers):
        own = layer.attention
        attended = ops.self_attention(ops.linear(enter(x, own.norm), own.query, own.key, own.value), index)
        x = leave(x, ops.linear(attended, own.output), own.norm)
        if cross := layer.cross_attention:
            attended = ops.cross_attention(ops.linear(enter(x, cross.norm), cross.query), index)
            x = leave(x, ops.linear(attended, cross.output), cross.norm)
        block = layer.feed_forward
        x = leave(x, ops.feed_forward(enter(x, block.norm), block), block.norm)
    return ops.norm(x, stack.final_norm) if stack.final_norm else x
