"""The tensors of a file from `torch.save`, read without torch.

A pickle runs only what its reader looks up for it. This reader offers a dictionary and records of where a tensor
lies, and refuses every other name.
"""

import math
import mmap
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np

from seqserve.errors import ExportError
from seqserve.families.files import Readers

_DTYPES = {"Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Double": "float64", "Bool": "bool"}
_DTYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
_OLD_MAGIC = 0x1950A86A20F9469CFC6C

Storages = Callable[[str], bytes | memoryview]  # by key


class _Storage(NamedTuple):
    dtype: str
    key: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int  # this and the strides count elements
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, str] = {}  # of each storage

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if dtype := _DTYPES.get(name.removesuffix("Storage")):
                return dtype
        raise pickle.UnpicklingError(f"it asks for {module[:80]}.{name[:80]}")

    def persistent_load(self, saved: Any) -> _Storage:
        _, dtype, key, _device, _count, *view = saved
        if dtype not in _DTYPES.values() or any(view):
            raise pickle.UnpicklingError("it has an unknown kind of storage")
        self.dtypes[key] = dtype
        return _Storage(dtype, key)


def readers(path: Path) -> Readers:
    """A function that reads each tensor, by its name. Both raise ExportError."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        stored, storages = _open_zip(path) if is_zip else _open_old(path)
        if not all(isinstance(name, str) and isinstance(each, _Tensor) for name, each in stored.items()):
            raise pickle.UnpicklingError("it is not a model's state_dict")
    except Exception as error:  # a damaged pickle can raise anything
        raise _refusal(path, error) from error
    return {name: partial(_read, path, tensor, storages) for name, tensor in stored.items()}


def _open_zip(path: Path) -> tuple[Any, Storages]:
    archive = zipfile.ZipFile(path)
    root = archive.namelist()[0].partition("/")[0]
    if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
        raise pickle.UnpicklingError("it was saved on a big-endian machine")
    with archive.open(f"{root}/data.pkl") as file:
        # Tensors that are views of one flat buffer follow each other.
        return _Unpickler(file).load(), lru_cache(1)(lambda key: archive.read(f"{root}/data/{key}"))


def _open_old(path: Path) -> tuple[Any, Storages]:
    """As before torch 1.6: five pickles, then each storage after its count of elements."""
    with path.open("rb") as file:
        magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
        if magic != _OLD_MAGIC:
            raise pickle.UnpicklingError("torch.save did not write it")
        unpickler = _Unpickler(file)
        stored, keys = unpickler.load(), _Unpickler(file).load()
        rest = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
    storages = {}
    for key in keys:
        end = 8 + int.from_bytes(rest[:8], "little") * np.dtype(unpickler.dtypes[key]).itemsize
        if end > len(rest):
            raise pickle.UnpicklingError("it is cut short")
        storages[key], rest = rest[8:end], rest[end:]
    return stored, storages.__getitem__


def _read(path: Path, tensor: _Tensor, storages: Storages) -> Any:
    try:
        dtype, data = np.dtype(tensor.storage.dtype), storages(tensor.storage.key)
        if not 0 < math.prod(tensor.shape) <= len(data) // dtype.itemsize:
            raise ValueError("a tensor does not fit its storage")
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        return np.ndarray(tensor.shape, dtype, data, tensor.offset * dtype.itemsize, strides).copy()  # checks bounds
    except Exception as error:
        raise _refusal(path, error) from error


def _refusal(path: Path, error: Exception) -> ExportError:
    return ExportError(
        f"{path.name} is missing, damaged, or holds more than tensors ({error}). "
        "seqserve runs no code from a checkpoint; save it as safetensors."
    )
