"""`model.bin`: a flat list of named arrays. The model's settings are among them, as arrays with no axes."""

import math
import mmap
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from seqserve.errors import ExportError
from seqserve.families.transformer import Weights

FILE_NAME = "model.bin"

_LATEST_VERSION = 6
_DTYPES = ("float32", "int8", "int16", "int32", "float16", "bfloat16")
_DTYPES_BY_SIZE = {4: "float32", 2: "int16", 1: "int8"}  # before version 4
_OLD_INT16_SCALE = 1000
# Revision 1 kept OpenNMT-tf's names.
_OLD_NAMES = (
    *(("transformer/", ""), (":0", ""), ("w_embs", "embeddings/weight"), ("kernel", "weight")),
    *(("LayerNorm", "layer_norm"), ("dense", "projection"), ("conv1d_", "linear_"), ("conv1d", "linear_0")),
    ("masked_multi_head", "self_attention"),
)


class Variables:
    """It notes what has been read, so that a model with anything more can be refused. Raises ExportError."""

    def __init__(self, path: Path) -> None:
        self.spec, self.revision = "", 1  # the kind of model, and the revision of its names
        self._arrays: dict[str, NDArray[Any]] = {}
        self._originals: dict[str, str] = {}  # by alias
        self._read: set[str] = set()
        self._tables: dict[str, Weights] = {}
        try:
            with path.open("rb") as file:
                self._parse(_Cursor(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        except (OSError, ValueError, LookupError, OverflowError) as error:
            raise ExportError(f"{path.name} is damaged or cut short ({error}); fetch or convert it again.") from error

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def shape(self, name: str) -> tuple[int, ...]:
        return self._array(name).shape

    def setting(self, name: str, default: Any = None) -> Any:
        """An integer for a flag or a count, a float, or a text."""
        if name not in self:
            return default
        self._read.add(name)
        array = self._arrays[name]
        return array.tobytes().decode(errors="replace") if array.ndim and array.dtype == np.int8 else array.item()

    def read(self, name: str, *shape: int) -> Weights:
        """The array in float32, which must have this shape; -1 is any size."""
        stored = self._array(name)
        self._read |= {name, f"{name}_scale"}
        if stored.ndim > len(shape):  # OpenNMT-tf's feed-forward weights are convolutions of width 1
            stored = stored.squeeze()
        if stored.ndim != len(shape) or any(
            want not in (-1, got) for want, got in zip(shape, stored.shape, strict=True)
        ):
            raise ExportError(f"{name} has the shape {list(stored.shape)}, not {list(shape)}; convert the model again.")
        weights = stored.astype(np.float32)
        if np.issubdtype(stored.dtype, np.integer):
            weights /= self._scales(name, stored)
        if not np.isfinite(weights).all():
            raise ExportError(f"{name} holds NaN or infinite values; convert an earlier checkpoint of this model.")
        return weights

    def table(self, name: str, *shape: int) -> Weights:
        """An array that may be tied. Aliases are one object."""
        weights = self.read(name, *shape)
        return self._tables.setdefault(self._originals.get(name, name), weights)

    def unread(self) -> list[str]:
        """Without the settings that are off."""
        return [name for name, array in self._arrays.items() if name not in self._read and (array.ndim or array.any())]

    def _array(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise ExportError(f"{FILE_NAME} lacks {name}, so seqserve cannot run this variant of the Transformer.")
        return self._arrays[name]

    def _scales(self, name: str, stored: NDArray[Any]) -> Any:
        """One for the whole array, or one for each row."""
        if stored.dtype == np.int16 and f"{name}_scale" not in self:
            return _OLD_INT16_SCALE
        scales = self._array(f"{name}_scale").astype(np.float32)
        if stored.dtype == np.int32 or scales.size not in (1, len(stored)):
            raise ExportError(f"{name} is quantised with AWQ, which seqserve does not read; convert to int8 or wider.")
        return scales.reshape(-1, *[1] * (stored.ndim - 1))

    def _parse(self, file: "_Cursor") -> None:
        if not 1 <= (version := file.number("I")) <= _LATEST_VERSION:
            raise ExportError(
                f"{FILE_NAME} is not in CTranslate2's format, versions 1 to {_LATEST_VERSION}; "
                "check that the whole file was downloaded, or upgrade seqserve."
            )
        if version >= 2:
            self.spec, self.revision = file.text(), file.number("I")
        for _ in range(file.number("I")):
            name = file.text()
            shape = [file.number("I") for _ in range(file.number("B"))]
            dtype = np.dtype((_DTYPES if version >= 4 else _DTYPES_BY_SIZE)[file.number("B")])
            file.number("I")  # its size, which follows from those
            if self.revision == 1 and self.spec != "WhisperSpec":
                name = _modern(name)
            self._arrays[name] = file.array(dtype, shape)
        for _ in range(file.number("I") if version >= 3 else 0):
            alias, name = file.text(), file.text()
            self._originals[alias] = name
            for suffix in ("", "_scale"):
                if name + suffix in self:
                    self._arrays.setdefault(alias + suffix, self._arrays[name + suffix])


def _modern(name: str) -> str:
    for old, new in _OLD_NAMES:
        name = name.replace(old, new, 1)
    return name.replace("multi_head", "self_attention" if "encoder" in name else "attention")


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._offset = data, 0

    def number(self, code: str) -> int:
        return int(self.array(np.dtype(f"<{code}"), []))

    def text(self) -> str:
        return self.array(np.dtype("uint8"), [self.number("H")]).tobytes().rstrip(b"\0").decode()

    def array(self, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
        array = np.frombuffer(self._data, dtype, math.prod(shape), self._offset)
        self._offset += array.nbytes
        return array.reshape(shape)
