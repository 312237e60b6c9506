"""Versions that the store shows as changed, though only their files' permissions or owners have. They serve on."""

from collections.abc import Mapping

from seqserve.store.registry import StoredModel, StoredVersion
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.session import Session


async def find(
    entries: Mapping[str, Entry], found: Mapping[str, StoredModel]
) -> list[tuple[Entry, Session, StoredVersion]]:
    """Each running one, with the version as the store now has it."""
    suspects = [
        (entry, session, new)
        for name, entry in entries.items()
        if (model := found.get(name)) and model.config == entry.stored.config
        for number, session in entry.sessions.items()
        if (old := entry.stored.versions.get(number)) and (new := model.versions.get(number))
        if session.version.digest == old.digest != new.digest and old.files != new.files and not new.error
    ]
    return [(entry, session, new) for entry, session, new in suspects if await session.has_content_of(new)]
