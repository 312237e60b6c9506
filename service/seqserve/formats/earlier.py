"""The work that was done on a file before: its existing translation, and the translation memory.

A catalogue's entries are matched by key, a bilingual format merges for itself, and a document needs the memory.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, SeqserveError
from seqserve.formats import existing, memory, merging, verification
from seqserve.formats.base import Entry, Format, Key, Options, has_words, name_of
from seqserve.formats.existing import Existing
from seqserve.formats.memory import Known, Memory, Written

_QUOTED_TEXTS = 5


class Earlier:
    def __init__(self, format: Format, options: Options, source: str, remembered: Memory | None) -> None:
        self.existing = Existing()
        self._format, self._options, self._source, self._memory = format, options, source, remembered
        self._data = b""
        self._adopted: Iterator[str] | None = None  # a document's translations, where the memory has not seen it

    def read(self, data: bytes | None, opened: Callable[[bytes], str]) -> Generator[object, None, tuple[str, Options]]:
        """Gives the text to translate, which has what only the existing translation had, and the options to read it."""
        text, options, format = self._source, self._options, self._format
        if data and not format.existing and not self._memory:
            raise InvalidRequest(
                "This format has no keys by which to match an `existing` translation; leave it out, or give a `memory`."
            )
        if data and data.strip():
            self._data, own = data, []
            if format.existing == "keys":
                own = yield from existing.entries(format, text, options)
            try:
                options = replace(options, earlier=(old := opened(data)))
                obsolete = yield from self._learn(old, own)
            except SeqserveError as error:
                raise type(error)(str(error).replace("The input", "The existing translation")) from None
            text = yield from self._merged(old, obsolete)
        if self._memory:
            yield from self._memory.prepare()
        return text, options

    def take(self, entry: Entry) -> tuple[Entry | None, Entry | None]:
        """The existing translation's entry for this one, and the source's, which a copied entry lacks."""
        if self._format.existing != "keys" or not self._data:
            return None, entry
        old = self.existing.take(entry.key)
        return old, self.existing.own.get(entry.key) if old or entry.key not in self.existing.own else entry

    def place(self, entry: Entry) -> str:
        return self._memory.place(entry, bool(self._format.existing and entry.key)) if self._memory else "-"

    def find(self, entry: Entry, place: str) -> Known | None:
        if self._adopted:
            return Known(memory.padded(next(self._adopted, ""), str(entry)), "person", "", True)
        return self._memory.find(entry, place) if self._memory else None

    def origin(self, entry: Entry, place: str, text: str) -> tuple[str, str]:
        """Who made a translation that the file has, and the flags that it got then."""
        known = self._memory and self._memory.find(entry, place)
        return (known.origin, known.flags) if known and known.text.strip() == text.strip() else ("person", "")

    def finish(
        self, text: str, units: Iterable[Written], language: str
    ) -> Generator[object, None, tuple[bytes, bytes]]:
        """Warn of what was not carried over. Gives the new memory, and the existing file if that should stay."""
        options, updated = self._options, b""
        options.dropped += [str(entry) for entry in self.existing.unplaced() if has_words(entry)]
        if orphans := self.existing.orphans():
            names = ", ".join(quote(name_of(key)) for key in orphans[:_QUOTED_TEXTS])
            options.warnings.append(f"The source lacks {len(orphans)} of the existing keys, which were kept: {names}.")
        if self._memory:
            reading = None if self._format.existing else (yield from memory.read_back(self._format, text, options))
            tmx, retired = self._memory.updated(list(units), language, self._source, reading)
            updated, held = tmx.content(), self._memory.holds()
            options.dropped[:] = [each for each in options.dropped if each.strip() not in held]
            if options.dropped and reading and self._memory.is_from(self._source):
                options.dropped.clear()  # there is nothing new to put into the file
                return self._memory.unchanged(), self._data
            if retired:
                options.warnings.append(
                    f"The source of {retired} of people's translations has changed or gone; the memory still has them."
                )
        if options.dropped:
            texts = ", ".join(repr(each[:120]) for each in options.dropped[:_QUOTED_TEXTS])
            options.warnings.append(
                f"The result has no place for {len(options.dropped)} of the existing translation's texts: {texts}."
            )
        return updated, b""

    def _learn(self, old: str, own: list[Entry]) -> Generator[object, None, set[Key]]:
        """Gives the paths of the existing entries that need not be carried over, since the memory has them."""
        format, options = self._format, self._options
        if format.existing == "keys":  # read without a target, so that no plural forms are added
            self.existing = Existing((yield from existing.entries(format, old, replace(options, target=""))), own)
            return self.existing.forget(self._memory.learn_by_key(self.existing)) if self._memory else set()
        if format.existing:
            entries = yield from existing.entries(format, old, options)
            if self._memory:
                self._memory.learn_pairs(entries)
        elif self._memory:
            reading = yield from memory.read_back(format, old, options)
            if self._memory.has_history:
                options.dropped += self._memory.learn_by_order(reading)
            else:
                yield from self._adopt(reading)
        return set()

    def _adopt(self, reading: memory.Reading) -> Iterator[object]:
        """A translation that the memory has not seen is taken unit by unit, if it has the source's shape."""
        own = yield from memory.read_back(self._format, self._source, self._options)
        texts = [each.text for each in reading.units]
        if len(own.units) == len(texts):
            self._adopted = iter(texts)
        else:
            self._options.dropped += texts

    def _merged(self, old: str, obsolete: set[Key]) -> Generator[object, None, str]:
        members, options = self._format.members, self._options
        if not members:
            return self._source
        top, old_top = (yield from members(self._source, options)), (yield from members(old, options))
        text = yield from merging.merged(self._source, top, old, old_top, obsolete)
        is_whole = text == self._source or (yield from verification.outline(self._format, text, options)) is not None
        return text if is_whole else self._source
