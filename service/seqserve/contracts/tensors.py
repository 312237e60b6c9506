"""Tensors as bytes, numpy arrays and nested lists, and whether they fit a model's signature."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import iadd
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from seqserve.contracts.messages import Tensor, TensorSpec
from seqserve.errors import InvalidRequest

Arrays: TypeAlias = dict[str, np.ndarray]

ANY = "ANY"  # the datatype of a tensor whose model does not state one
DTYPES: dict[str, np.dtype] = {
    "BOOL": np.dtype(bool),
    **{f"{kind}{bits}".upper(): np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),  # of str
}
FLOATS = ("FP16", "BF16", "FP32", "FP64")
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_JSON_TYPES: dict[str, set[type]] = {"BOOL": {bool}, "BYTES": {str}}  # the rest take `_NUMBERS`
_NUMBERS: set[type] = {int, float}
_STRUCT_CODES = dict(zip(DTYPES, "?bhiqBHIQefd", strict=False))
_ELEMENT_LENGTH = struct.Struct("<I")
_MAX_RANK = 32
_MAX_WIDENED = 2**26  # bytes
_MAX_STRINGS = 2**19
_PIECE = 2**14  # values; no other thread runs during one call of numpy or of a builtin
_MAX_EMPTY_LISTS = 2**20  # a shape such as [10**12, 0] has no data, yet would fill memory as nested lists


def from_array(array: np.ndarray) -> Tensor:
    if array.dtype.kind in "OU":
        elements = [text.encode() for text in array.ravel().tolist()]
        return Tensor("BYTES", list(array.shape), b"".join(_ELEMENT_LENGTH.pack(len(e)) + e for e in elements))
    return Tensor(DATATYPES[array.dtype], list(array.shape), array.tobytes())


def to_array(tensor: Tensor, name: str = "tensor") -> np.ndarray:
    """A read-only view of the data. Raises InvalidRequest where datatype, shape and data disagree."""
    dtype, count = _dtype(name, tensor.datatype), _count(name, tensor.shape)
    if tensor.datatype == "BYTES":
        return np.array(_strings(name, tensor.data, count), dtype).reshape(tensor.shape)
    if len(tensor.data) != count * dtype.itemsize:
        raise InvalidRequest(
            f"{name!r} has {len(tensor.data)} bytes of data, "
            f"but {tensor.datatype} of shape {tensor.shape} needs {count * dtype.itemsize}."
        )
    if tensor.datatype == "BOOL":
        return np.frombuffer(tensor.data, np.uint8).astype(bool).reshape(tensor.shape)
    return np.frombuffer(tensor.data, dtype).reshape(tensor.shape)


def from_values(name: str, values: Any, datatype: str = ANY, shape: Sequence[int] | None = None) -> Tensor:
    """Read JSON's nested lists, or flat ones with a `shape`. Raises InvalidRequest for what `datatype` cannot hold."""
    flat, kinds, nesting = _flatten(name, values)
    if shape is not None or not flat:
        check_count(name, len(flat), nesting := nesting if shape is None else list(shape))
    if datatype == ANY:
        datatype = "BOOL" if kinds == {bool} else "INT64" if kinds == {int} else "FP32"
    _dtype(name, datatype)
    try:
        return Tensor(datatype, nesting, b"".join([_pack(piece, kinds, datatype) for piece in _pieces(flat)]))
    except (ValueError, ArithmeticError, struct.error):
        raise InvalidRequest(f"{name!r} must be {datatype}: {_allowed(datatype)}.") from None


def convert(name: str, array: np.ndarray, datatype: str) -> Tensor:
    """An array in a model's datatype. Raises InvalidRequest for what that cannot hold, rounding aside."""
    own = DATATYPES.get(array.dtype, "BYTES")
    if datatype == ANY:
        datatype = "FP32" if own == "FP64" else own
    if own == datatype:
        return from_array(array)
    if {own, datatype}.isdisjoint(_JSON_TYPES):
        if array.size * DTYPES[datatype].itemsize > max(array.nbytes, _MAX_WIDENED):
            raise InvalidRequest(f"{name!r} is too large to be converted; send it as {datatype}.")
        if (converted := _cast(array, datatype)) is not None:
            return from_array(converted)
    raise InvalidRequest(f"{name!r} must be {datatype}: {_allowed(datatype)}.")


def check_count(name: str, count: int, shape: Sequence[int]) -> None:
    if count != (needed := _count(name, shape)):
        raise InvalidRequest(f"{name!r} has {count} values, but its shape {list(shape)} needs {needed}.")


def to_values(tensor: Tensor, flat: bool = False) -> Any:
    return to_lists(to_array(tensor).ravel() if flat else to_array(tensor))


def to_lists(array: np.ndarray) -> Any:
    """Nested lists that are valid JSON: non-finite numbers become strings."""
    if DATATYPES[array.dtype] in FLOATS:
        with np.errstate(invalid="ignore"):
            numbers = array = array.astype(np.float64)
        if not np.isfinite(numbers).all():
            array = numbers.astype(object)
            for word, value in _NON_FINITE.items():
                array[np.isnan(numbers) if word == "NaN" else numbers == value] = word
    return array.tolist()


def conform(inputs: Mapping[str, Any], specs: Sequence[TensorSpec], max_rows: int | None = None) -> dict[str, Tensor]:
    """Check a request's tensors, arrays or nested lists against a signature. InvalidRequest says what was expected."""
    known = {spec.name: spec for spec in specs}
    if known.keys() != inputs.keys():
        _check_names(inputs, specs)
    tensors = {}
    for name, given in inputs.items():
        spec = known[name]
        read = convert if isinstance(given, np.ndarray) else from_values
        tensor = given if isinstance(given, Tensor) else read(name, given, spec.datatype)
        if spec.datatype not in (ANY, tensor.datatype) or not fits(tensor.shape, spec.shape):
            found = f"{tensor.datatype[:20]} {tensor.shape[:_MAX_RANK]}"
            raise InvalidRequest(f"The input {name!r} is {found}, but the model takes {describe(spec)}.")
        if tensor is given:
            to_array(tensor, name)
        if max_rows and tensor.shape and tensor.shape[0] > max_rows:
            raise InvalidRequest(f"{name!r} has {tensor.shape[0]} rows, over the model's max_batch_size of {max_rows}.")
        tensors[name] = tensor
    return tensors


def fits(shape: Sequence[int], pattern: Sequence[int] | None) -> bool:
    if pattern is None:
        return True
    return len(shape) == len(pattern) and all(want in (-1, size) for size, want in zip(shape, pattern, strict=True))


def describe(spec: TensorSpec) -> str:
    shape = "" if spec.shape is None else f" {spec.shape}"
    return f"{spec.name}: {spec.datatype}{shape}{' (optional)' if spec.optional else ''}"


def _check_names(inputs: Mapping[str, Any], specs: Sequence[TensorSpec]) -> None:
    known = {spec.name for spec in specs}
    missing = [spec.name for spec in specs if not spec.optional and spec.name not in inputs]
    unknown = [name for name in inputs if name not in known]
    if unknown or missing:
        fault = f"The model has no input {unknown[0][:100]!r}" if unknown else f"The input {missing[0]!r} is missing"
        raise InvalidRequest(f"{fault}; the model takes {', '.join(map(describe, specs)) or 'none'}.")


def _dtype(name: str, datatype: str) -> np.dtype:
    if datatype not in DTYPES:
        raise InvalidRequest(f"{name!r} has the unknown datatype {datatype[:20]!r}; use one of {', '.join(DTYPES)}.")
    return DTYPES[datatype]


def _count(name: str, shape: Sequence[int]) -> int:
    if len(shape) > _MAX_RANK or (shape and min(shape) < 0):
        raise InvalidRequest(f"The shape of {name!r} must have at most {_MAX_RANK} sizes, none of them negative.")
    if 0 in shape and math.prod(filter(None, shape)) > _MAX_EMPTY_LISTS:
        raise InvalidRequest(f"{name!r} is empty, so its other sizes may multiply to at most {_MAX_EMPTY_LISTS}.")
    return math.prod(shape)


def _strings(name: str, data: bytes, count: int) -> list[str]:
    if count > _MAX_STRINGS:
        raise InvalidRequest(f"{name!r} has {count} strings, over the limit of {_MAX_STRINGS}; send it in parts.")
    strings: list[str] = []
    end = 0
    try:
        while end < len(data) and len(strings) < count:
            start = end + _ELEMENT_LENGTH.size
            end = start + _ELEMENT_LENGTH.unpack_from(data, end)[0]
            strings.append(str(data[start:end], "utf-8"))
    except (struct.error, UnicodeDecodeError):
        end = -1
    if end != len(data) or len(strings) != count:
        raise InvalidRequest(f"{name!r} must hold {count} UTF-8 strings, each after its length in 4 bytes.")
    return strings


def _cast(array: np.ndarray, datatype: str) -> np.ndarray | None:
    """None unless the datatype holds every value, rounding aside."""
    with np.errstate(all="ignore"):
        converted = array.astype(DTYPES[datatype])
        holds = np.isinf(converted) == np.isinf(array) if datatype in FLOATS else converted == array
    return converted if holds.all() else None


def _pieces(flat: list[Any]) -> Iterable[list[Any]]:
    return (flat,) if len(flat) <= _PIECE else (flat[start : start + _PIECE] for start in range(0, len(flat), _PIECE))


def _flatten(name: str, values: Any) -> tuple[list[Any], set[type], list[int]]:
    """The values, their types and their shape."""
    flat, kinds = [values], {type(values)}
    shape: list[int] = []
    while list in kinds:
        if len(kinds) > 1 or (len(flat) > 1 and len(set(map(len, flat))) > 1):
            raise InvalidRequest(f"The lists of {name!r} differ in length on axis {len(shape)}; make them equal.")
        shape.append(len(flat[0]))
        if len(shape) > _MAX_RANK:
            _count(name, shape)
        flat, kinds = flat[0] if len(flat) == 1 else reduce(iadd, flat, []), set()
        for piece in _pieces(flat):
            kinds.update(map(type, piece))
    return flat, kinds, shape


def _pack(flat: list[Any], kinds: set[type], datatype: str) -> bytes:
    """Raises rather than coerce, truncate or overflow in silence."""
    if str in kinds and datatype in FLOATS:
        flat = [_NON_FINITE.get(value) if type(value) is str else value for value in flat]
        kinds = set(map(type, flat))
    if not kinds <= _JSON_TYPES.get(datatype, _NUMBERS):
        raise ValueError
    if float in kinds and datatype not in FLOATS:
        if (whole := list(map(int, flat))) != flat:
            raise ValueError
        flat = whole
    if datatype == "BF16":
        if (rounded := _cast(np.array(flat, np.float64), datatype)) is None:
            raise OverflowError
        return rounded.tobytes()
    if datatype == "BYTES":
        return from_array(np.array(flat, object)).data
    return struct.pack(f"<{len(flat)}{_STRUCT_CODES[datatype]}", *flat)


def _allowed(datatype: str) -> str:
    if datatype in FLOATS:
        largest = float(ml_dtypes.finfo(DTYPES[datatype]).max)  # type: ignore[no-untyped-call]
        return f'numbers up to {largest:.5g} in size, or "NaN", "Infinity" or "-Infinity"'
    if "INT" in datatype:
        limits = np.iinfo(DTYPES[datatype])
        return f"whole numbers from {limits.min} to {limits.max}"
    return "true or false" if datatype == "BOOL" else "strings of valid Unicode"
