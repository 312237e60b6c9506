"""Input stems: how a stack's input becomes one embedding for each position."""

from typing import TYPE_CHECKING, Protocol

from seqserve.families.transformer import Stack

if TYPE_CHECKING:
    from seqserve.export.onnx.layers import Layers


class Stem(Protocol):
    """It has two halves, so that an encoder can drop the padding between them."""

    name: str  # of the dynamic engine's input
    position_shape: list[int]  # of what `to_positions` gives for one position

    def declare(self, name: str) -> str:
        """Add the graph's input under this name."""

    def to_positions(self, source: str) -> str:
        """From the padded input to [inputs, length, *position_shape]."""

    def embed(self, x: str) -> str:
        """From [..., *position_shape] to [..., width]."""


class Embedding:
    """Token ids, which are looked up in a table."""

    name = "tokens"

    def __init__(self, layers: "Layers") -> None:
        self._layers = layers
        self.position_shape: list[int] = []

    def declare(self, name: str) -> str:
        return self._layers.graph.input(name, "int64", ["inputs", "length"])

    def to_positions(self, source: str) -> str:
        return source

    def embed(self, x: str) -> str:
        return self._layers.look_up(self._layers.stack.embedding, x)


class Convolution:
    """Frames of features, which pass through `Stack.convolutions`."""

    name = "features"

    def __init__(self, layers: "Layers") -> None:
        self._layers, self._convolutions = layers, layers.stack.convolutions
        self.position_shape = [len(self._convolutions[-1].weight)]

    def declare(self, name: str) -> str:
        channels = self._convolutions[0].weight.shape[1]
        return self._layers.graph.input(name, self._layers.value_dtype, ["inputs", channels, "frames"])

    def to_positions(self, source: str) -> str:
        op, stored, x = self._layers.op, self._layers.stored, source
        for stride, layer in enumerate(self._convolutions, 1):
            assert layer.bias is not None
            x = op("Gelu", op("Conv", x, stored(layer.weight), stored(layer.bias), pads=[1, 1], strides=[stride]))
        return op("Transpose", x, perm=[0, 2, 1])

    def embed(self, x: str) -> str:
        return x


class Memory:
    """The vectors that another encoder has made. Such a stack has no layers, and an embedding of no rows."""

    name = "memory"

    def __init__(self, layers: "Layers") -> None:
        self._layers = layers
        self.position_shape = [layers.stack.embedding.shape[1]]

    def declare(self, name: str) -> str:
        return self._layers.graph.input(name, "float32", ["inputs", "length", *self.position_shape])

    def to_positions(self, source: str) -> str:
        return source

    def embed(self, x: str) -> str:
        return x


def stem_type(stack: Stack) -> type[Embedding | Convolution | Memory]:
    return Convolution if stack.convolutions else Embedding if len(stack.embedding) else Memory
