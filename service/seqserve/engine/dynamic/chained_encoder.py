"""An `encode` graph that follows an encoder of the user's own."""

from collections.abc import Mapping

from seqserve.runtimes.graph import Array, Graph


class ChainedEncoder:
    """A `Graph`: the manifest's `memory` and then its `encode`."""

    def __init__(self, memory: Graph, encode: Graph) -> None:
        self._memory, self._encode = memory, encode
        self.inputs, self.outputs = memory.inputs, encode.outputs
        self.providers, self.device = encode.providers, encode.device

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        [memory] = self._memory.run({"tokens": inputs["tokens"], "lengths": inputs["lengths"]})
        others = {name: array for name, array in inputs.items() if name != "tokens"}
        return self._encode.run({"memory": memory, **others}, into)
