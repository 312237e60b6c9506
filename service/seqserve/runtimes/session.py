"""The settings with which a worker opens its graphs."""

import threading
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Literal

from seqserve.errors import ModelError

CUDA_PROVIDERS = ("cuda", "tensorrt")

ALONE = threading.Event()  # set while no other worker of the server is busy


@dataclass(frozen=True)
class Session:
    """The defaults are one CPU thread at the highest optimisation level."""

    providers: dict[str, dict[str, str]] = field(default_factory=lambda: {"cpu": {}})  # short names, with options
    device: int = 0  # which GPU
    threads: int = 1
    spare_threads: int = 0  # if above `threads`, how many a graph uses while `ALONE` is set
    optimization: str = "all"
    disabled_optimizers: tuple[str, ...] = ()
    arena: bool = True
    gpu_memory: int | None = None
    flush_denormals: bool = False  # tiny attention weights are otherwise five times as slow on Intel CPUs
    torch_tensors: bool = False  # take and give torch tensors on a CPU too, as on a GPU

    @property
    def provider(self) -> str:
        """The first; any others take the operators that it lacks."""
        return next(iter(self.providers))

    @property
    def on_cuda(self) -> bool:
        return self.provider in CUDA_PROVIDERS

    @property
    def torch_device(self) -> str | None:
        """A `Graph.device`."""
        if self.on_cuda:
            return f"cuda:{self.device}"
        return "cpu" if self.torch_tensors else None


def require(library: Literal["onnxruntime", "torch"]) -> None:
    if find_spec(library) is None:
        extra = "torch" if library == "torch" else "cpu"
        raise ModelError(f"This model needs {library}, which is not installed; install seqserve[{extra}] or [gpu].")
