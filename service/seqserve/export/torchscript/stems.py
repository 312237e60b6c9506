"""Input stems: how a stack's input becomes one embedding for each position."""

from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from seqserve.families.transformer import Stack

if TYPE_CHECKING:
    from seqserve.export.torchscript.layers import Layers


class Stem(Protocol):
    """It has two halves, so that an encoder can drop the padding between them."""

    def example(self, inputs: int) -> Tensor:
        """An input of one position for each source, to trace with."""

    def to_positions(self, source: Tensor) -> Tensor:
        """From the padded input to [inputs, length, ...]."""

    def embed(self, x: Tensor) -> Tensor:
        """From positions of `to_positions`, in any layout, to [..., width]."""


class Embedding:
    """Token ids, which are looked up in a table."""

    def __init__(self, layers: "Layers") -> None:
        self._layers = layers

    def example(self, inputs: int) -> Tensor:
        return torch.zeros(inputs, 1, dtype=torch.int64)

    def to_positions(self, source: Tensor) -> Tensor:
        return source

    def embed(self, x: Tensor) -> Tensor:
        return self._layers.look_up(self._layers.stack.embedding, x)


class Convolution:
    """Frames of features, which pass through `Stack.convolutions`."""

    def __init__(self, layers: "Layers") -> None:
        self._layers, self._convolutions = layers, layers.stack.convolutions

    def example(self, inputs: int) -> Tensor:
        return torch.zeros(inputs, self._convolutions[0].weight.shape[1], 2, dtype=self._layers.value_dtype)

    def to_positions(self, source: Tensor) -> Tensor:
        stored, x = self._layers.stored, source
        for stride, layer in enumerate(self._convolutions, 1):
            assert layer.bias is not None
            x = functional.gelu(functional.conv1d(x, stored(layer.weight), stored(layer.bias), stride, 1))
        return x.transpose(1, 2)

    def embed(self, x: Tensor) -> Tensor:
        return x


def stem_type(stack: Stack) -> type[Embedding | Convolution]:
    return Convolution if stack.convolutions else Embedding
