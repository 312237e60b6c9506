"""The files of a Hugging Face folder, and what reading them gives."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.errors import ModelError

Json = dict[str, Any]
Reader = Callable[[], Any]  # gives one tensor
Readers = dict[str, Reader]  # by the tensor's name

# Every file that a family may read.
FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "vocab.json",
    "merges.txt",
    "target_vocab.json",
    "preprocessor_config.json",
    "processor_config.json",
)


def read_json(path: Path) -> Json:
    """The file's object without its null entries; empty if there is no such file."""
    try:
        return {key: value for key, value in json.loads(path.read_bytes()).items() if value is not None}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise ModelError(f"{path.name} is not a JSON object ({error}); fetch or save the checkpoint again.") from error


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def listing(folder: Path) -> set[str]:
    """Its names, and those in the subfolders where Optimum and Argos keep a model."""
    paths = (path for pattern in ("*", "onnx/*", "model/*") for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths}
