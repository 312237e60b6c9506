"""Rows are for `seqserve run`. Taken for prose, JSON would be protected as code and come back as it was."""

import json
from contextlib import suppress
from pathlib import Path

from seqserve import rows
from seqserve.errors import InvalidRequest
from seqserve.formats import FORMATS, encodings


def refuse_rows(file: Path, data: bytes) -> None:
    """For input whose format is not stated."""
    command = f"`seqserve run translate {file} --column NAME --set target=LANGUAGE --output out.jsonl`"
    if rows.format_of(file.name) in ("jsonl", "parquet") or data.startswith(b"PAR1\x15"):
        raise InvalidRequest(f"This is a dataset; translate one of its columns with {command}.")
    is_known = any(file.suffix.lower() in format.suffixes for name, format in FORMATS.items() if name != "text")
    if not is_known and _begins_with_object(data):
        raise InvalidRequest(
            f"This looks like JSONL; translate one of its columns with {command}. "
            "For one JSON document give --format json, and for prose --format text."
        )


def _begins_with_object(data: bytes) -> bool:
    sample = encodings.sample(data).lstrip("\ufeff").lstrip()
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(sample.partition("\n")[0]), dict)
    return sample.startswith('{"') and "\n" not in sample  # a first row that is longer than the sample
