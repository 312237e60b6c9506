"""A checkpoint's tensors by name, in float32, whichever files hold them."""

from collections.abc import Callable, Container
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np
from safetensors import SafetensorError, safe_open

from seqserve.errors import ExportError
from seqserve.families.files import read_json
from seqserve.families.transformer import Weights

# In order of preference. An index names the shards that hold the tensors.
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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
    """Names leave out the prefix "model.", which only some classes of a family save."""

    def __init__(self, folder: Path) -> None:
        self._readers: dict[str, Callable[[], Any]] = {}
        self._embeddings: list[Weights] = []
        for name in weight_files(folder / entry_file([path.name for path in folder.iterdir()])):
            readers = _open_safetensors(folder / name) if name.endswith(".safetensors") else _open_pickle(folder / name)
            self._readers |= {key.removeprefix("model."): reader for key, reader in readers.items()}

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
        """A table that may be tied: a checkpoint then holds it under any of its names. Equal tables are one object."""
        tied = (name, "shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight", "lm_head.weight")
        table = self.read(next((alias for alias in tied if alias in self), name), *shape)
        for known in self._embeddings:
            if np.array_equal(known, table):
                return known
        self._embeddings.append(table)
        return table


def _open_safetensors(path: Path) -> dict[str, Callable[[], Any]]:
    try:
        file: Any = safe_open(path, framework="numpy")
    except (OSError, SafetensorError) as error:
        raise ExportError(f"{path.name} cannot be read ({error}); fetch or save the checkpoint again.") from error
    return {name: partial(file.get_tensor, name) for name in file.offset_keys()}


def _open_pickle(path: Path) -> dict[str, Callable[[], Any]]:
    try:
        import torch
    except ImportError as error:
        raise ExportError(f"Reading {path.name} needs PyTorch: pip install 'seqserve[torch]'.") from error

    def to_numpy(tensor: torch.Tensor) -> Any:
        return (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        return {name: partial(to_numpy, tensor) for name, tensor in stored.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise ExportError(
            f"{path.name} is missing, damaged, or holds more than tensors ({type(error).__name__}). "
            "seqserve runs no code from a checkpoint; save it as safetensors."
        ) from error
