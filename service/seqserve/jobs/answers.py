"""The progress of a job on one file, which is the model's answers for its sentences or windows.

Whoever takes the job over makes the same request again, and the workers get only what has no answer here.
"""

import asyncio
import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from seqserve.contracts.backend import VersionSnapshot
from seqserve.contracts.frames import Frames, frame
from seqserve.errors import SeqserveError
from seqserve.inference.memo import Repeatable
from seqserve.jobs import threads
from seqserve.store import journal

_WRITE_INTERVAL_S = 1


class _Entry(msgspec.Struct, array_like=True):
    key: bytes
    answer: Repeatable


class AnswerJournal:
    """A `Memo`. Making one reads the job's earlier journals, and may raise OSError."""

    def __init__(self, earlier: Iterable[Path]) -> None:
        self._known: dict[bytes, Repeatable] = {}
        self._unwritten: list[bytearray] | None = []  # None once the journal takes no more
        for path in earlier:
            with suppress(FileNotFoundError, msgspec.DecodeError):
                self._known.update((each.key, each.answer) for each in Frames[_Entry](_Entry).feed(path.read_bytes()))

    def get(self, keys: Sequence[bytes], version: VersionSnapshot) -> list[Repeatable | None]:
        return [copy.deepcopy(self._known.get(key)) for key in keys]

    def put(self, key: bytes, answer: Repeatable) -> None:
        if self._unwritten is not None:
            self._unwritten.append(frame(_Entry(key, answer)))

    async def write(self, file: BinaryIO, require_room: Callable[[int], None]) -> None:
        """Until it is cancelled, or has no room. The job goes on without it, since its result may still fit."""

        def append(data: bytes) -> None:
            require_room(len(data))
            journal.write_all(file, data)

        with suppress(OSError, SeqserveError):
            while True:
                await asyncio.sleep(_WRITE_INTERVAL_S)
                if entries := self._unwritten:
                    self._unwritten = []
                    await threads.short(append, b"".join(entries))
        self._unwritten = None
