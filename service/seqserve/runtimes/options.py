"""The settings with which a worker opens its graphs."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from seqserve.errors import ModelError
from seqserve.store.manifest import Runtime

CUDA_PROVIDERS = ("cuda", "tensorrt")


@dataclass
class SpareCores:
    """Cores that a worker's graphs may borrow. The dynamic engine says when."""

    threads: int
    idle: bool = False


@dataclass(frozen=True)
class RuntimeOptions:
    """The defaults are one CPU thread at the highest optimisation level."""

    runtime: Runtime = "onnx"
    providers: dict[str, dict[str, str]] = field(default_factory=lambda: {"cpu": {}})  # short names, with options
    device: int = 0  # which GPU
    threads: int = 1
    spare_cores: SpareCores | None = None
    optimization: str = "all"
    disabled_optimizers: tuple[str, ...] = ()
    arena: bool = True
    gpu_memory: int | None = None
    tf32: bool = False  # float32 products keep 10 bits; without it, ONNX's float16 convolutions shun the tensor cores
    flush_denormals: bool = False  # tiny attention weights are otherwise five times as slow on Intel CPUs
    torch_tensors: bool = False  # take and give torch tensors on a CPU too, as on a GPU
    native: str | None = None  # the path of the native operators that the graph uses
    weights_folder: Path | None = None  # of the files that a graph names, where the graph itself is not in one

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


def require(runtime: Runtime) -> None:
    """Raises ModelError unless the runtime's library is installed."""
    library, extra = ("onnxruntime", "cpu") if runtime == "onnx" else ("torch", "torch")
    if find_spec(library) is None:
        raise ModelError(f"This model needs {library}, which is not installed; install seqserve[{extra}] or [gpu].")
