"""The translation memory on disk. A request carries only the part of it that its file can use."""

import os
from collections import deque
from pathlib import Path

from seqserve.cli.translate import jobs
from seqserve.cli.translate.jobs import Job
from seqserve.errors import InvalidRequest
from seqserve.formats import tmx
from seqserve.formats.files import File
from seqserve.formats.memory import is_of
from seqserve.formats.tmx import Record, Tmx


class MemoryFile:
    """Raises InvalidRequest for a file that is not TMX or cannot be written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = jobs.read(path) if path.exists() else b""
        self._tmx = tmx.load(self._content)
        if not os.access(path.resolve().parent, os.W_OK):
            raise InvalidRequest(f"Cannot write {path}: its folder must exist, and be writable.")

    def document(self, job: Job) -> str:
        """The output's path from the memory's folder, so that a project can be moved."""
        return Path(os.path.relpath(job.output.resolve(), self._path.resolve().parent)).as_posix() if job.output else ""

    def part(self, job: Job, file: File, data: bytes) -> Tmx:
        """What it has of this output, and of the texts in `data`."""
        deque(file.read(data), maxlen=0)
        units = [each.unit for each in file.occurrences]
        sources, document = (
            {text.strip() for unit in units for text in (str(unit), unit.marked.text)},
            self.document(job),
        )

        def is_useful(record: Record) -> bool:
            return is_of(record, document, job.target) or any(text.strip() in sources for _, text in record.texts)

        return Tmx(list(filter(is_useful, self._tmx.records)))

    def update(self, job: Job, sent: Tmx, received: bytes) -> None:
        """An output's records keep their place in the file, so that its changes are easy to review."""
        document, records = self.document(job), tmx.load(received).records
        own = [each for each in records if is_of(each, document, job.target)]
        at = next((at for at, each in enumerate(self._tmx.records) if is_of(each, document, job.target)), None)
        gone, present = {*sent.records} - {*records} | {*own}, {*self._tmx.records, *own}
        before, after = self._tmx.records[:at], self._tmx.records[at:] if at is not None else []
        self._tmx.records = [
            *(each for each in before if each not in gone),
            *own,
            *(each for each in after if each not in gone),
            *(each for each in dict.fromkeys(records) if each not in present),
        ]
        if (content := self._tmx.content()) != self._content:
            jobs.write(self._path, content)
            self._content = content
