"""A checkpoint's tensors by name, in float32, whichever files hold them."""

from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np
from safetensors import SafetensorError, safe_open

from seqserve.errors import ExportError
from seqserve.families import lora, pickles
from seqserve.families.files import Readers, read_json
from seqserve.families.transformer import Weights

# In order of preference. An index names the shards that hold the tensors.
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# One table may have all these names, and a checkpoint then holds it under any of them.
_TIED = tuple(
    f"{name}.weight" for name in ("shared", "decoder.embed_tokens", "encoder.embed_tokens", "lm_head", "proj_out")
)


def has_weights(names: Container[str]) -> bool:
    return any(name in names for name in _ENTRY_FILES)


def entry_file(names: Container[str]) -> str:
    """Which of a checkpoint's files its weights are read from."""
    for name in _ENTRY_FILES:
        if name in names:
            return name
    raise ExportError("There is no model.safetensors or pytorch_model.bin; save the model with `save_pretrained`.")


def weight_files(entry: Path) -> list[str]:
    if entry.suffix != ".json":
        return [entry.name]
    shards = read_json(entry).get("weight_map")
    if not isinstance(shards, dict) or any(Path(str(name)).name != name for name in shards.values()):
        raise ExportError(f"{entry.name} must have a weight_map that names files beside it; save the model again.")
    return sorted(set(shards.values()))


class Tensors:
    """With the folder's adapter merged, if it has one. Names leave out "model.", which only some classes save."""

    def __init__(self, folder: Path, readers: Readers | None = None) -> None:
        """`readers` stand in for the folder's weight files."""
        self._readers = readers or {}
        self._embeddings: list[Weights] = []
        for name in (
            () if readers is not None else weight_files(folder / entry_file([path.name for path in folder.iterdir()]))
        ):
            self._readers |= {key.removeprefix("model."): reader for key, reader in _open(folder / name).items()}
        if table := next((self._readers[name] for name in _TIED if name in self), None):
            self._readers = dict.fromkeys(_TIED, table) | self._readers
        if (folder / lora.CONFIG).is_file():
            config = lora.read_config(folder)
            file = next((folder / name for name in lora.WEIGHTS if (folder / name).is_file()), folder / lora.WEIGHTS[0])
            self._readers = lora.merged(self._readers, _open(file), config, _TIED if table else ())

    def __contains__(self, name: str) -> bool:
        return name in self._readers

    def refuse(self, prefix: str) -> None:
        """For a layer past the last that config.json counts, which would otherwise be dropped in silence."""
        if any(name.startswith(prefix) for name in self._readers):
            raise ExportError(
                f"The weights hold {prefix.rstrip('.')}, a layer more than config.json counts; "
                "use the config.json that was saved with them."
            )

    def read(self, name: str, *shape: int) -> Weights:
        """The tensor, which must have this shape; -1 is any size."""
        if name not in self:
            raise ExportError(f"The weights lack {name}; they are incomplete, or config.json is another model's.")
        try:
            stored = self._readers[name]()
        except (SafetensorError, TypeError, AttributeError) as error:
            raise ExportError(f"{name} cannot be read ({error}); export an unquantised checkpoint.") from error
        if np.issubdtype(stored.dtype, np.integer):
            raise ExportError(f"{name} is quantised to {stored.dtype}; export an unquantised checkpoint.")
        if stored.ndim != len(shape) or any(
            size not in (-1, got) for size, got in zip(shape, stored.shape, strict=True)
        ):
            raise ExportError(
                f"{name} has shape {list(stored.shape)} where config.json implies {list(shape)}; "
                "use the config.json that was saved with these weights."
            )
        tensor = np.ascontiguousarray(stored, np.float32)
        if not np.isfinite(tensor).all():
            raise ExportError(f"{name} holds NaN or infinite values; export an earlier checkpoint of this model.")
        return tensor

    def embedding(self, name: str, *shape: int) -> Weights:
        """A table that may be tied. Equal tables are one object."""
        table = self.read(name, *shape)
        for known in self._embeddings:
            if np.array_equal(known, table):
                return known
        self._embeddings.append(table)
        return table


def _open(path: Path) -> Readers:
    if path.suffix != ".safetensors":
        return pickles.readers(path)
    try:
        file: Any = safe_open(path, framework="numpy")
    except (OSError, SafetensorError) as error:
        raise ExportError(f"{path.name} cannot be read ({error}); fetch or save the checkpoint again.") from error
    return {name: partial(file.get_tensor, name) for name in file.offset_keys()}
