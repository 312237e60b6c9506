"""Arrays where a graph keeps them. numpy and torch slice alike; these are the few operations that differ."""

import math
import mmap
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from seqserve.runtimes import open_graph
from seqserve.runtimes.graph import Array, Graph
from seqserve.runtimes.native import Kernels
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Runtime

_TOP_K_GROUP_SIZE = 32
_MAX_NATIVE_TOP_K = 128


class ArrayOps(Protocol):
    xp: Any  # the numpy or the torch module, for the functions that they share

    def zeros(self, shape: list[int], dtype: str) -> Array: ...

    def release(self, array: Array, rows: list[int]) -> None:
        """These rows of an array from `zeros` hold nothing of value, and their memory may go back to the system."""

    def upload(self, values: NDArray[Any]) -> Array: ...

    def contiguous(self, array: Array) -> Array: ...

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        """Each row's `count` highest values, highest first, and their columns."""

    def log_softmax(self, logits: Array) -> None:
        """Turn contiguous rows into log-probabilities, in place."""


def arrays_on(device: str | None, runtime: Runtime = "onnx") -> ArrayOps:
    return _Numpy(runtime) if device is None else _Torch(device)


class _Numpy:
    xp: Any = np

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def zeros(self, shape: list[int], dtype: str) -> Array:
        """Mapped in small pages, so that only what is written takes memory."""
        pages = mmap.mmap(-1, max(math.prod(shape) * np.dtype(dtype).itemsize, 1), mmap.MAP_PRIVATE)
        if sys.platform == "linux":
            with suppress(OSError):  # a kernel without huge pages
                pages.madvise(mmap.MADV_NOHUGEPAGE)
        return np.ndarray(shape, dtype, pages)

    def release(self, array: Array, rows: list[int]) -> None:
        size, page = array.strides[0], mmap.PAGESIZE
        for row in rows:
            start, end = -(-row * size // page) * page, (row + 1) * size // page * page
            if start < end:
                array.base.madvise(mmap.MADV_DONTNEED, start, end - start)

    def upload(self, values: NDArray[Any]) -> Array:
        return values

    def contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        """In two stages: the best values lie in the groups with the best maxima, or in the few columns left over."""
        rows, size = logits.shape
        groups, each = size // _TOP_K_GROUP_SIZE, np.arange(rows)[:, None]
        if groups > 4 * count:
            maxima = logits[:, : groups * _TOP_K_GROUP_SIZE].reshape(rows, _TOP_K_GROUP_SIZE, groups).max(1)
            best = np.sort(np.argpartition(maxima, -count)[:, -count:])
            columns = (best[:, None] + groups * np.arange(_TOP_K_GROUP_SIZE)[:, None]).reshape(rows, -1)
            columns = np.hstack([columns, np.tile(np.arange(groups * _TOP_K_GROUP_SIZE, size), (rows, 1))])
            columns = columns[each, np.sort(np.argpartition(logits[each, columns], -count)[:, -count:])]
        else:
            columns = np.sort(np.argpartition(logits, -count)[:, -count:])
        columns = columns[each, np.argsort(-logits[each, columns], kind="stable")]
        return logits[each, columns], columns

    def log_softmax(self, logits: Array) -> None:
        """Either runtime does this several times as fast as numpy."""
        if self._runtime == "torchscript":
            import torch

            _Torch("cpu").log_softmax(torch.from_numpy(logits))
        else:
            _onnx_log_softmax().run({"x": logits}, {"y": logits})


class NativeOps(_Numpy):
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        """The kernel sorts by insertion, which suits a few."""
        return self._kernels.top(logits, count) if count <= _MAX_NATIVE_TOP_K else super().top(logits, count)

    def log_softmax(self, logits: Array) -> None:
        self._kernels.log_softmax(logits)


@cache
def _onnx_log_softmax() -> Graph:
    """The file is one node, `y = LogSoftmax(x)`. Building it here would cost every worker the import of onnx."""
    return open_graph(Path(__file__).with_name("log_softmax.onnx"), RuntimeOptions("onnx"))


class _Torch:
    def __init__(self, device: str) -> None:
        import torch

        self.xp: Any = torch
        self._device = device

    def zeros(self, shape: list[int], dtype: str) -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self._device)

    def release(self, array: Array, rows: list[int]) -> None:
        """A device's memory is not paged."""

    def upload(self, values: NDArray[Any]) -> Array:
        return self.xp.from_numpy(values).to(self._device)

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        values, columns = logits.topk(count)
        return values, columns

    def log_softmax(self, logits: Array) -> None:
        logits.copy_(logits.log_softmax(1))
