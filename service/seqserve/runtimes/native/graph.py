"""A graph of an image, which runs on the native operators."""

from collections.abc import Mapping

from seqserve.runtimes.graph import Array
from seqserve.runtimes.native import WEIGHTS
from seqserve.runtimes.native.image import Image
from seqserve.runtimes.onnx import OnnxGraph
from seqserve.runtimes.options import RuntimeOptions


class PackedGraph(OnnxGraph):
    """It gives every run the image's packed weights."""

    def __init__(self, image: Image, name: str, options: RuntimeOptions, weights_input: str = WEIGHTS) -> None:
        super().__init__(image.graphs[name], options)
        self._weights = {weights_input: image.weights}

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        return super().run({**inputs, **self._weights}, into)
