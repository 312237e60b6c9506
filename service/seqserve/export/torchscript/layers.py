"""The operations of every form of the TorchScript modules, and how a module is traced and saved.

Whatever depends on a size or a device is in a scripted function, which a trace calls instead of recording, so
neither is fixed in the files.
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

from seqserve.export.torchscript.stems import Stem, stem_type
from seqserve.families.transformer import FeedForward, Linear, Norm, Stack, Transformer, Weights

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_Function = TypeVar("_Function")


def save(module: torch.nn.Module, example: tuple[Tensor, ...], path: Path) -> None:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of TorchScript's deprecation
        module(*example)  # registers the weights
        traced: Any = torch.jit.trace(module.eval(), example, check_trace=False)
        with path.open("wb") as file:  # given a path, torch aborts the process when the disk is full
            torch.jit.save(traced, file)


class Layers(torch.nn.Module):
    """`transformer.Operations`, without the attention, which each module adds for its own layout of the state."""

    tokens: Tensor
    positions: Tensor

    def __init__(
        self, model: Transformer, stack: Stack, dtype: torch.dtype, value_dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the precision within a product, and `value_dtype` that between operations."""
        super().__init__()
        self.model, self.stack, self.dtype, self.value_dtype = model, stack, dtype, value_dtype
        self._names: dict[Hashable, str] = {}
        self.stem: Stem = stem_type(stack)(self)

    def stored(self, *arrays: Weights, dtype: torch.dtype | None = None) -> Tensor:
        """The arrays end to end, as a buffer. A head tied to the embedding is stored once."""
        dtype = dtype or self.value_dtype
        key = (*map(id, arrays), dtype)
        if key not in self._names:
            self._names[key] = f"weight_{len(self._names)}"
            whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            self.register_buffer(self._names[key], torch.from_numpy(whole).to(dtype))
        buffer: Tensor = getattr(self, self._names[key])
        return buffer

    def look_up(self, table: Weights, ids: Tensor) -> Tensor:
        return to(functional.embedding(ids, self.stored(table, dtype=self.dtype)), self.value_dtype)

    def embed(self) -> Tensor:
        x = self.stem.embed(self.tokens)
        if self.stack.embedding_scale != 1:
            x = _scaled(x, float(self.stack.embedding_scale))
        if self.stack.positions is not None:
            x = x + functional.embedding(self.positions, self.stored(self.stack.positions))
        return x

    def linear(self, x: Tensor, *layers: Linear, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or self.dtype
        weight = self.stored(*(layer.weight for layer in layers), dtype=dtype)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        bias = self.stored(*biases, dtype=dtype) if biases else None
        return to(functional.linear(to(x, dtype), weight, bias), self.value_dtype)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        weight, shape = self.stored(norm.weight), [len(norm.weight)]
        if norm.bias is None:
            return functional.rms_norm(x, shape, weight, norm.epsilon)
        return functional.layer_norm(x, shape, weight, self.stored(norm.bias), norm.epsilon)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        return residual + x

    def feed_forward(self, x: Tensor, block: FeedForward) -> Tensor:
        hidden = ACTIVATIONS[self.stack.activation](self.linear(x, block.up))
        if block.gate:
            hidden = hidden * self.linear(x, block.gate)
        # T5, the family without biases, has outliers here that overflow float16.
        return self.linear(hidden, block.down, dtype=self.value_dtype if block.norm.bias is None else None)

    def relative_bias(self, distances: Tensor) -> Tensor:
        """T5's attention bias for key minus query positions, as [heads, *distances.shape]."""
        assert self.stack.relative_bias is not None
        return _relative(self.stored(self.stack.relative_bias), distances)


def scripted(function: _Function) -> _Function:
    return cast(_Function, torch.jit.script_if_tracing(function))


def to(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


@scripted
def _scaled(x: Tensor, scale: float) -> Tensor:
    """A trace would keep the number as a tensor on the host."""
    return x * scale


@scripted
def _relative(table: Tensor, distances: Tensor) -> Tensor:
    reach = table.size(1) // 2
    return table[:, distances.clamp(-reach, reach) + reach]
