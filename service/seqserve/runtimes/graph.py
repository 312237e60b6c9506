"""What the engine needs from a runtime."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from seqserve.contracts.messages import TensorSpec

Array: TypeAlias = Any  # a numpy array or a torch tensor, as the graph's `device` says

_OUT_OF_MEMORY = ("allocate memory", "out of memory", "is smaller than requested bytes", "bad_alloc", "ALLOC_FAILED")
# From `cudaGetErrorString`, for the errors after which driver_types.h says to start the process again, and for
# those of a failing card.
_BROKEN_CONTEXT = (
    "ECC error",
    "uncorrectable NVLink error",
    "Invalid access of peer GPU memory",
    "illegal memory access",
    "launch timed out",
    "context is destroyed",
    "device-side assert",
    "hardware stack error",
    "illegal instruction",
    "misaligned address",
    "not supported on global/shared address space",
    "invalid program counter",
    "launch failure",
    "tensor memory not completely freed",
    "MPS client has been terminated",
    "external entity outside of CUDA",
    "CUDA error: unknown error",
    "CUDA failure 999",
)


class OutOfMemory(Exception):
    """The device could not hold a batch. A smaller one may fit."""


def failure(message: str, on_cuda: bool) -> BaseException:
    """What to raise for a run that failed. A worker whose GPU context is broken must stop, and be replaced."""
    if on_cuda and any(sign in message for sign in _BROKEN_CONTEXT):
        return SystemExit(f"This worker can no longer use its GPU: {message}")
    return OutOfMemory(message) if any(sign in message for sign in _OUT_OF_MEMORY) else RuntimeError(message)


class Graph(Protocol):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    providers: list[str]  # really in use, by their short names
    device: str | None  # None for numpy arrays; otherwise torch tensors on this device, such as "cpu" or "cuda:1"

    def run(self, inputs: Mapping[str, Array], into: Mapping[str, Array] | None = None) -> list[Array]:
        """Return the outputs in order, on the graph's device. `inputs` are contiguous and in the graph's order.

        `into` offers buffers for some outputs. ONNX Runtime writes those outputs there, and a buffer may also be
        an input. Passing the same objects as in the last call is cheaper than passing new ones. Without
        `into`, and on numpy arrays, several threads may call it at once.
        """


OpenGraph: TypeAlias = Callable[[Path], Graph]  # opens a file with a model's runtime options
