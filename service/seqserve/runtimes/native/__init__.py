"""The native operators: a library of C, compiled with the package, that takes over most of a model's work on a CPU."""

import ctypes
from ctypes import POINTER, c_bool, c_int64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqserve.errors import ModelError
from seqserve.runtimes.native.build import library_file

PATHS = ("portable", "avx2", "avx512")  # the instruction sets that the kernels are compiled for, slowest first
MAX_TOP_K = 32  # tokens of a row that the step graph can rank
INT8_PREFIX = "seqserve.int8/"  # starts the name of everything that `export/int8` adds to a graph
WEIGHTS, WANTED = f"{INT8_PREFIX}packed", f"{INT8_PREFIX}wanted"  # the inputs that such a graph gains at load


class Matrix(ctypes.Structure):
    """As in c/kernels.h."""

    _fields_ = (*((name, c_int64) for name in ("inputs", "outputs", "in_bytes", "rectified")), ("packed", c_void_p))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(library_file()))
    except OSError:
        return None
    for name, result, arguments in (
        ("path_at", c_void_p, [c_int64]),
        ("packed_size", c_int64, [c_void_p, POINTER(Matrix)]),
        ("pack", c_bool, [c_void_p, POINTER(Matrix), c_void_p, c_void_p, c_void_p]),
        ("log_softmax", None, [c_void_p, c_void_p, c_int64, c_int64]),
        ("top", None, [c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p, c_void_p]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def paths() -> list[str]:
    """Those that this processor can run, fastest first. There are none if the library was not built."""
    library = _library()
    return [name for number, name in enumerate(PATHS) if library and library.path_at(number)][::-1]


def chosen_paths(operators: str) -> list[str]:
    """The path to try for this value of `operators` in model.yaml, if any."""
    if operators != "auto":
        return [] if operators == "stock" else [operators.removeprefix("native-")]
    # Only the best: the paths share their code, and so their faults. ONNX Runtime's products are tuned for Arm too.
    return [path for path in paths()[:1] if path != "portable"]


class Kernels:
    """The functions of one path that are called outside a graph. They check what the C relies on."""

    def __init__(self, path: str) -> None:
        if not (library := _library()):
            raise ModelError("The native operators were not built; install seqserve again where there is a C compiler.")
        if path not in paths():
            raise ModelError(f"This processor cannot run the {path} operators; it can run {' and '.join(paths())}.")
        self.number = PATHS.index(path)
        self.file = library._name
        self._library, self._path = library, library.path_at(self.number)

    def packed_size(self, weights: NDArray[Any], rectified: bool) -> int:
        return int(self._library.packed_size(self._path, _matrix(weights, rectified)))

    def pack(
        self,
        weights: NDArray[Any],
        rectified: bool,
        scales: NDArray[np.float32] | None,
        bias: NDArray[np.float32] | None,
        into: NDArray[np.uint8],
    ) -> None:
        """`weights` are float32 as [outputs, inputs], or int8 as [inputs, outputs] with a scale for each output."""
        matrix = _matrix(weights, rectified)
        matrix.packed = _address(into, "uint8", (self.packed_size(weights, rectified),))
        vectors = [None if each is None else _address(each, "float32", (matrix.outputs,)) for each in (scales, bias)]
        if not self._library.pack(self._path, matrix, weights.ctypes.data, *vectors):
            raise ValueError("a weight is beyond ±64")

    def log_softmax(self, logits: NDArray[np.float32]) -> None:
        rows, size = logits.shape
        self._library.log_softmax(self._path, _address(logits, "float32", (rows, size)), rows, size)

    def top(self, logits: NDArray[np.float32], count: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        rows, size = logits.shape
        if not 0 < count <= size:
            raise ValueError(f"there is no top {count} of {size}")
        values, columns = np.empty((rows, count), np.float32), np.empty((rows, count), np.int64)
        address = _address(logits, "float32", (rows, size))
        self._library.top(self._path, address, rows, size, count, values.ctypes.data, columns.ctypes.data)
        return values, columns


def _matrix(weights: NDArray[Any], rectified: bool) -> Matrix:
    in_bytes = weights.dtype == np.int8
    _address(weights, "int8" if in_bytes else "float32", weights.shape)
    inputs, outputs = weights.shape if in_bytes else weights.shape[::-1]
    return Matrix(inputs, outputs, in_bytes, rectified)


def _address(array: NDArray[Any], dtype: str, shape: tuple[int, ...]) -> int:
    if array.dtype != dtype or array.shape != shape or not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(f"expected contiguous {dtype} of shape {shape}, not {array.dtype} of shape {array.shape}")
    return array.ctypes.data
