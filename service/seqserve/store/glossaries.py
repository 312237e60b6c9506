"""Stored glossaries: one file each, in a folder that several processes may share.

A file is two lines of JSON: the format with what a listing shows, and then the terms.
"""

import json
import re
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from seqserve.contracts.glossaries import Dictionary, DictionaryInfo, Glossary, GlossaryInfo
from seqserve.contracts.validation import quote
from seqserve.errors import NotFound, TooLarge, Unavailable
from seqserve.store import folders

FORMAT = 1
MAX_GLOSSARIES = 1000  # for each owner

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DICTIONARIES = TypeAdapter(list[Dictionary])


class GlossaryFolder:
    """Every method blocks. A reader sees a whole glossary or none, and writers take turns.

    It knows each glossary's owner, and leaves to its caller who may do what.
    """

    def __init__(self, folder: Path, deadline: float | None = None) -> None:
        """`deadline` is for its wait for other writers, as in `folders.locked`."""
        self._folder, self._deadline = folder, deadline

    def create(
        self, name: str, dictionaries: Sequence[Dictionary], tenant: str | None = None, id: str | None = None
    ) -> GlossaryInfo:
        """Given the `id` of one that is stored, it gives that one."""
        with self._locked():
            if id and self._path(id).exists():
                return self.info(id)
            if (
                len(self._ids()) >= MAX_GLOSSARIES
                and [each.tenant for each in self.infos()].count(tenant) >= MAX_GLOSSARIES
            ):
                raise TooLarge(f"There are {MAX_GLOSSARIES} stored glossaries, which is the limit; delete one first.")
            return self._write(id or str(uuid.uuid4()), name, datetime.now(UTC), tenant, dictionaries)

    def update(self, id: str, change: Callable[[Glossary], None]) -> GlossaryInfo:
        """`change` edits the glossary's `name`, `tenant` and `dictionaries` in place."""
        self.revision(id)
        with self._locked():
            glossary = self.read(id)
            change(glossary)
            return self._write(id, glossary.name, glossary.created, glossary.tenant, glossary.dictionaries)

    def delete(self, id: str, check: Callable[[], object] = lambda: None) -> None:
        """`check` may refuse it, while no one else can change the glossary."""
        self.revision(id)
        with self._locked():
            check()
            self._path(id).unlink(missing_ok=True)

    def read(self, id: str) -> Glossary:
        with self._reading(id) as path, path.open("rb") as file:
            return Glossary(**dict(_info(file.readline())), dictionaries=_DICTIONARIES.validate_json(file.read()))

    def info(self, id: str) -> GlossaryInfo:
        with self._reading(id) as path, path.open("rb") as file:
            return _info(file.readline())

    def revision(self, id: str) -> Hashable:
        """Changes whenever the glossary does."""
        with self._reading(id) as path:
            status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def infos(self) -> list[GlossaryInfo]:
        """The oldest first. A file that cannot be read is the error of those who ask for it."""
        found = []
        for id in self._ids():
            with suppress(NotFound, Unavailable):
                found.append(self.info(id))
        return sorted(found, key=lambda info: info.created)

    def _ids(self) -> list[str]:
        return [path.stem for path in self._folder.glob("*.jsonl")]

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.jsonl"

    def _write(
        self, id: str, name: str, created: datetime, tenant: str | None, dictionaries: Sequence[Dictionary]
    ) -> GlossaryInfo:
        pairs = [
            DictionaryInfo(source=own.source, target=own.target, entry_count=len(own.entries)) for own in dictionaries
        ]
        info = GlossaryInfo(id=id, name=name, created=created, pairs=pairs, tenant=tenant)
        header = json.dumps({"format": FORMAT, **info.model_dump(mode="json")}).encode()
        folders.write(self._path(id), b"%s\n%s\n" % (header, _DICTIONARIES.dump_json(list(dictionaries))))
        return info

    @contextmanager
    def _reading(self, id: str) -> Iterator[Path]:
        if not _ID.fullmatch(id):
            raise missing(id)
        try:
            yield self._path(id)
        except (FileNotFoundError, NotADirectoryError):
            raise missing(id) from None
        except _OtherFormat:
            raise Unavailable(f"The glossary {id} was stored by a later seqserve; upgrade this one.") from None
        except (OSError, ValueError):
            raise Unavailable(f"The file of the glossary {id} cannot be read; delete it and store it again.") from None

    def _locked(self) -> AbstractContextManager[None]:
        return folders.locked(self._folder, "Glossaries", self._deadline)


def missing(id: str) -> NotFound:
    return NotFound(f"There is no glossary {quote(id)}; /v1/glossaries lists the stored ones.")


class _OtherFormat(Exception):
    pass


def _info(line: bytes) -> GlossaryInfo:
    header = json.loads(line)
    if isinstance(header, dict) and header.get("format") != FORMAT:
        raise _OtherFormat
    return GlossaryInfo.model_validate(header)
