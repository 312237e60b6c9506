"""Arrays where a graph keeps them. numpy and torch slice alike; these are the few operations that differ."""

from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from seqserve.runtimes.graph import Array


class Arrays(Protocol):
    xp: Any  # the numpy or the torch module, for the functions that they share

    def zeros(self, shape: list[int], dtype: str) -> Array: ...

    def upload(self, values: NDArray[Any]) -> Array: ...

    def contiguous(self, array: Array) -> Array: ...

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        """Each row's `count` highest values, highest first, and their columns."""

    def log_sum_exp(self, logits: Array) -> Array: ...


def arrays_on(device: str | None) -> Arrays:
    return _Numpy() if device is None else _Torch(device)


class _Numpy:
    xp: Any = np

    def zeros(self, shape: list[int], dtype: str) -> Array:
        return np.zeros(shape, dtype)

    def upload(self, values: NDArray[Any]) -> Array:
        return values

    def contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        values, columns = _kernel("TopK").run(None, {"x": logits, "k": np.array([count])})
        return values, columns

    def log_sum_exp(self, logits: Array) -> Array:
        (probabilities,) = _kernel("Softmax").run(None, {"x": logits})
        rows, best = np.arange(len(logits)), logits.argmax(1)
        return logits[rows, best] - np.log(probabilities[rows, best])


@cache
def _kernel(operator: str) -> Any:
    """One ONNX operator as a session. These two are about three times as fast as their numpy equivalents."""
    import onnxruntime
    from onnx import parser

    graph = {
        "TopK": "g (float[r, c] x, int64[1] k) => (float[r, n] y, int64[r, n] i) { y, i = TopK(x, k) }",
        "Softmax": "g (float[r, c] x) => (float[r, c] y) { y = Softmax(x) }",
    }[operator]
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


class _Torch:
    def __init__(self, device: str) -> None:
        import torch

        self.xp: Any = torch
        self._device = device

    def zeros(self, shape: list[int], dtype: str) -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self._device)

    def upload(self, values: NDArray[Any]) -> Array:
        return self.xp.from_numpy(values).to(self._device)

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def top(self, logits: Array, count: int) -> tuple[Array, Array]:
        values, columns = logits.topk(count)
        return values, columns

    def log_sum_exp(self, logits: Array) -> Array:
        return logits.logsumexp(1)
