"""TorchScript."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import torch

from seqserve.errors import ModelError
from seqserve.messages import TensorSpec
from seqserve.runtimes.graph import Array, OutOfMemory
from seqserve.runtimes.session import Session


class TorchScriptGraph:
    """A `Graph`."""

    def __init__(self, path: Path, session: Session) -> None:
        torch.set_num_threads(session.threads)
        self.device = session.torch_device
        self.providers = ["cuda" if session.on_cuda else "cpu"]
        try:
            with warnings.catch_warnings(action="ignore"):
                self._module = torch.jit.load(path, map_location=self.device or "cpu").eval()
        except Exception as error:
            raise ModelError(f"torch cannot load {path.name}: {error}") from error
        self.inputs = [TensorSpec(a.name, "", None) for a in self._module.forward.schema.arguments[1:]]
        self.outputs: list[TensorSpec] = []

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        tensors = inputs.values() if self.device else map(torch.from_numpy, inputs.values())
        try:
            with torch.no_grad():
                result = self._module(*tensors)
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from error
        outputs = [result] if isinstance(result, torch.Tensor) else list(result)
        return outputs if self.device else [output.numpy() for output in outputs]
