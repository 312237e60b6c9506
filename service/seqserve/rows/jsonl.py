"""JSON Lines: an object on each line."""

import base64
import json
import math
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from seqserve.errors import InvalidRequest
from seqserve.rows import lines
from seqserve.rows.table import BrokenRow, Row, Table


class JsonlTable(Table):
    format = "jsonl"

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        super().__init__()
        self._path, self._encoding = path, encoding

    def rows(self, columns: Collection[str] | None = None) -> Iterator[Row]:
        for number, line in enumerate(lines.read(self._path, self._encoding, self.notes), 1):
            if line.isspace() or not line:
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if isinstance(row, dict):
                yield row
            elif number == 1 and (line.strip() in ("[", "{", "[{") or line.startswith("[{")):
                raise InvalidRequest("The input is one JSON document; save it as JSONL, with an object on each line.")
            else:
                yield BrokenRow({}, f"Line {number} is not a JSON object: {line.strip()[:200]}")


def write(file: BinaryIO, rows: Iterable[Row]) -> None:
    for row in rows:
        file.write(dumps(row).encode(errors="backslashreplace") + b"\n")  # a lone surrogate becomes its JSON escape


def dumps(value: Any) -> str:
    """Strict JSON, also of what Parquet can hold."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_finite(value))


def spelled(value: Any) -> str:
    """A value that JSON has no type for, as text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=spelled)
