"""`examples.jsonl`: on each line, a request's fields and the `reference` that its answer is compared with."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.contracts import charsets
from seqserve.errors import ModelError

FILE_NAME = "examples.jsonl"

_MAX_BYTES = 64 << 20
_SAMPLE = '{"text": "Hello.", "target": "de", "reference": "Hallo."}'


class Example(NamedTuple):
    line: int
    fields: dict[str, Any]  # a `file` is a path
    reference: Any


def read(path: Path) -> list[Example]:
    """A `file` is relative to the folder of the examples. Raises ModelError."""
    examples = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        where = f"Line {number} of {path.name}"
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise ModelError(f"{where} is not JSON ({cause}); write each example on one line, as {_SAMPLE}") from error
        if not isinstance(fields, dict) or (reference := fields.pop("reference", None)) is None:
            raise ModelError(f"{where} has no `reference`; write each example on one line, as {_SAMPLE}")
        if isinstance(fields.get("file"), str):
            fields["file"] = Path(os.path.normpath(path.parent / fields["file"]))
        examples.append(Example(number, fields, reference))
    if not examples:
        raise ModelError(f"{path.name} has no examples; add lines such as {_SAMPLE}")
    return examples


def read_lines(path: Path) -> list[str]:
    """Only a line feed ends a line, since a sentence may hold Unicode's other separators. Raises ModelError."""
    try:
        with path.open("rb") as file:
            if len(content := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise ModelError(f"{path.name} is over the limit of {_MAX_BYTES >> 20} MiB; use a sample of it.")
        text = charsets.decode(content).text
    except OSError as error:
        raise ModelError(f"{path.name} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path.name} is not valid {error.encoding}; save it as UTF-8.") from error
    return [line.removesuffix("\r") for line in text.rstrip("\r\n").split("\n")]


def recordings(examples: list[Example]) -> list[Path]:
    return sorted({file for each in examples if isinstance(file := each.fields.get("file"), Path)})
