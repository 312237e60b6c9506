"""An existing translation of a catalogue, whose entries are known by their keys."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import replace

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.formats import matching, messages
from seqserve.formats.base import Entry, Format, Key, Options, limit, name_of

_MAX_KEYS = 100_000


def entries(format: Format, text: str, options: Options) -> Generator[object, None, list[Entry]]:
    found = []
    for part in format.read(text, replace(options, earlier=None, warnings=[], dropped=[])):
        if isinstance(part, Entry):
            found.append(part)
            limit(len(found), _MAX_KEYS, "keys")
        yield None
    return found


def list_sizes(keys: Iterable[Key]) -> dict[Key, int]:
    sizes: dict[Key, int] = {}
    for key in keys:
        for at, part in enumerate(key):
            if isinstance(part, int):
                sizes[key[:at]] = max(sizes.get(key[:at], 0), part + 1)
    return sizes


def resized(key: Key, sizes: dict[Key, int], others: dict[Key, int]) -> Key | None:
    """If the key is in a list that has two lengths, the key without its place there, which then tells nothing."""
    for at, part in enumerate(key):
        if isinstance(part, int) and key[:at] in sizes and others.get(key[:at], sizes[key[:at]]) != sizes[key[:at]]:
            return (*key[:at], -1, *key[at + 1 :])
    return None


class Existing:
    """Raises InvalidRequest where an entry cannot be told from another."""

    def __init__(self, old: Iterable[Entry] = (), own: Iterable[Entry] = ()) -> None:
        """`own` are the source's entries."""
        old, self.own = list(old), {entry.key: entry for entry in own}
        self.sizes, self._own_sizes = list_sizes(entry.key for entry in old), list_sizes(self.own)
        self.old: dict[Key, Entry] = {}
        self._forgotten: dict[Key, Entry] = {}
        self._placed: set[Key] = set()
        for entry in old:
            if not str(entry).strip():
                continue
            if not entry.key:
                raise InvalidRequest(
                    "The input has an entry without a key; a table needs a column of them, such as an id."
                )
            if str(self.old.setdefault(entry.key, entry)) != str(entry):
                raise InvalidRequest(
                    f"The input has the key {quote(name_of(entry.key))} twice; give each entry its own."
                )

    def forget(self, keys: Collection[Key]) -> set[Key]:
        """Leave these entries to the memory. Gives the paths under which no other entry is left."""
        self._forgotten = {key: self.old[key] for key in keys}
        self.old = {key: entry for key, entry in self.old.items() if key not in keys}
        return _paths(keys) - _paths(self.old)

    def verbatim(self, key: Key, text: str) -> str | None:
        """How the existing file has a text that the memory gave for this key."""
        entry = self._forgotten.get(key)
        return entry.verbatim if entry and str(entry).strip() == text.strip() else None

    def take(self, key: Key) -> Entry | None:
        if key not in self.old or self._group(key):
            return None
        self._placed.add(key)
        return self.old[key]

    def guesses(self, new: Iterable[tuple[Key, str]]) -> Iterator[tuple[Key, Entry]]:
        """For the lists whose length has changed: the old item that is most like each new translation, in order."""
        groups: defaultdict[Key | None, tuple[list[Entry], list[tuple[Key, str]]]] = defaultdict(lambda: ([], []))
        for key, entry in self.old.items():
            groups[self._group(key)][0].append(entry)
        for key, text in new if self.old else ():
            groups[self._group(key)][1].append((key, text))
        groups.pop(None, None)
        for old, items in groups.values():
            for at, match in matching.pairs(list(map(str, old)), [text for _, text in items]).items():
                self._placed.add(old[match].key)
                yield items[at][0], old[match]

    def unplaced(self) -> list[Entry]:
        return [entry for key, entry in self.old.items() if key not in self._placed]

    def orphans(self) -> list[Key]:
        """The keys that the result has and the source lacks, but for plural forms."""
        keys = (key for key in self.old if key in self._placed and key not in self.own)
        return [key for key in keys if str(key[-1]).rpartition("_")[2] not in messages.CATEGORIES]

    def _group(self, key: Key) -> Key | None:
        return resized(key, self.sizes, self._own_sizes)


def _paths(keys: Iterable[Key]) -> set[Key]:
    return {key[:end] for key in keys for end in range(1, len(key) + 1)}
