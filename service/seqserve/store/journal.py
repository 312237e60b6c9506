"""Results as they are made: a file that only grows, with a line of JSON for each batch of rows."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple


class Batch(NamedTuple):
    start: int  # the number of its first row
    results: list[dict[str, Any]]  # each row's `output`, `flags`, `warnings` and `error`
    models: list[str]  # that answered, as NAME/VERSION
    input_tokens: int
    output_tokens: int


def append(file: BinaryIO, batch: Batch) -> None:
    write_all(file, json.dumps(batch, separators=(",", ":")).encode() + b"\n")


def write_all(file: BinaryIO, data: bytes) -> None:
    """To an unbuffered file. After an OSError, its end may be torn, and nothing more may be added."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def read(paths: Iterable[Path]) -> Iterator[Batch]:
    """Each row once, in order, from journals that may overlap because one process took over from another."""
    done = 0
    for path in paths:
        with suppress(FileNotFoundError), path.open("rb") as file:
            for batch in whole_batches(file):
                if batch.start <= done < (end := batch.start + len(batch.results)):
                    yield batch._replace(start=done, results=batch.results[done - batch.start :])
                    done = end


def whole_batches(file: BinaryIO) -> Iterator[Batch]:
    """Up to the first line that a crash has torn."""
    with suppress(ValueError, TypeError):
        for line in file:
            if line.endswith(b"\n"):
                yield Batch(*json.loads(line))
