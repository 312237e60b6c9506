"""A translation memory as one file's translation uses it: it learns people's corrections, and gives what it knows."""

import json
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import regex

from seqserve.formats import corrections, existing, messages
from seqserve.formats.base import Entry, Format, Key, Options, has_words
from seqserve.formats.corrections import Found, digest
from seqserve.formats.existing import Existing
from seqserve.formats.tmx import Record, Tmx
from seqserve.text.marked import MARKS, SPANS, Marked
from seqserve.text.units import PLAIN, Unit

_MARKUP = regex.compile(r"[<>&\\*_`\[\]\x00]|%%|''")  # which means something else in another format
_CHANGED_FRAME = "(changes outside its paragraphs, such as to code, styles or times)"


class Known(NamedTuple):
    text: str
    origin: str
    flags: str  # as in `Record`
    is_own: bool  # it is from this very place in this file


class Written(NamedTuple):
    """A unit of the result."""

    key: str
    source: str
    translation: str
    origin: str
    flags: str


class Reading(NamedTuple):
    """A translated document's units with words, and a digest of all else."""

    units: list[Found]
    frame: str


def read_back(format: Format, text: str, options: Options) -> Generator[object, None, Reading]:
    units, frame, before = [], [], ""
    for part in format.read(text, replace(options, warnings=[], dropped=[])):
        written = str(part)
        if isinstance(part, Unit) and has_words(part):
            units.append(Found(before + written[: len(written) - len(written.lstrip())], written.strip()))
            before = written[len(written.rstrip()) :]
        else:
            frame.append("".join(written.split()))
            before = (before + written[:200])[:200]
        yield None
    return Reading(units, digest("".join(frame)))


class Memory:
    def __init__(self, tmx: Tmx, document: str, format: str, target: str) -> None:
        self._tmx, self._document, self._format, self._target = tmx, document, format, messages.tag(target)
        self._history = [each for each in tmx.records if is_of(each, document, target)]
        self._others = [each for each in tmx.records if not is_of(each, document, target)]
        self._seen: Counter[str] = Counter()
        self._frame = self._history[0].frame if self._history else ""

    @property
    def has_history(self) -> bool:
        return bool(self._history)

    def is_from(self, source: str) -> bool:
        """Whether the last translation was of this very text."""
        return self._frame.partition(" ")[0] == digest(source)

    def learn_by_key(self, old: Existing) -> set[Key]:
        """Take a catalogue's corrections. Gives the keys of the entries that the memory now answers for."""
        known: set[Key] = set()
        keys = [_key(record) for record in self._history]
        sizes = existing.list_sizes(keys)
        for at, key in enumerate(keys):
            if key in old.old and not existing.resized(key, sizes, old.sizes):
                known.add(key)
                self._correct(at, str(old.old[key]).strip())
        return known

    def learn_by_order(self, reading: Reading) -> Iterator[str]:
        """Take a document's corrections. Yields what people did that no unit can hold."""
        texts, digests = [each.translation for each in self._history], [each.written for each in self._history]
        for at, text in corrections.changes(texts, digests, reading.units):
            if at is None or not text:
                yield text or f"(the deletion of: {texts[at or 0]})"
            else:
                self._correct(at, text)
        if self._frame.partition(" ")[2] != reading.frame:
            yield _CHANGED_FRAME

    def learn_pairs(self, entries: Iterable[Entry]) -> None:
        """Take the translations of a file that has its sources beside them."""
        known = {(each.source, each.translation) for each in self._history}
        language = self._history[0].texts[0][0] if self._history else "und"
        for entry in entries:
            if entry.held and (pair := (str(entry).strip(), entry.held.strip())) not in known:
                self._others.append(self._record(language, *pair, "person"))

    def prepare(self) -> Iterator[object]:
        """Call it after learning, and before `find`. People's translations win, and then the latest."""
        self._own = {(each.key, each.source): each for each in self._history if each.origin != "source"}
        self._by_source: dict[tuple[bool, str], Known] = {}  # by whether it is plain, and the source
        for record in sorted(self._others + self._history, key=lambda each: each.origin != "model"):
            for source, translation in record.pairs(self._target) if record.origin != "source" else ():
                known = Known(translation.strip(), record.origin or "person", record.flags, False)
                if record.format == self._format:
                    self._by_source[False, source.strip()] = known
                if not record.format or not _MARKUP.search(translation):
                    self._by_source[True, source.strip()] = known
            yield None

    def place(self, unit: Entry, has_key: bool) -> str:
        """Its key; or, in a document, which occurrence of its text it is. Call it once for each unit, in order."""
        if has_key:
            return json.dumps(unit.key, ensure_ascii=False)
        self._seen[source := str(unit).strip()] += 1
        return str(self._seen[source])

    def find(self, unit: Entry, place: str) -> Known | None:
        source, plain = str(unit).strip(), unit.marked.text.strip()
        own = self._own.get((place, source))
        found = Known(own.translation, own.origin, own.flags, True) if own else self._by_source.get((False, source))
        if not found and unit.syntax is PLAIN:
            found = self._by_source.get((True, source))
        elif not found and set(plain).isdisjoint(SPANS + MARKS) and (found := self._by_source.get((True, plain))):
            found = found._replace(text="".join(unit.syntax.write(found.text, Marked.of(""))))
        return found._replace(text=padded(found.text, str(unit))) if found and found.text else None

    def unchanged(self) -> bytes:
        """With the corrections, and without a new translation of the file."""
        return replace(self._tmx, records=self._others + self._history).content()

    def holds(self) -> set[str]:
        return {record.translation for record in self._others + self._history if record.texts}

    def updated(self, units: Sequence[Written], language: str, source: str, reading: Reading | None) -> tuple[Tmx, int]:
        """With the number of people's translations that the file no longer has.

        `reading` is of a document's result, which may read a little differently from what was put into it.
        """
        language = messages.tag(language) or (self._history[0].texts[0][0] if self._history else "und")
        as_read = [each.text for each in reading.units] if reading and len(reading.units) == len(units) else None
        unchanged, records = {each: each for each in self._history}, []
        for at, (key, text, translation, origin, flags) in enumerate(units):
            record = replace(
                self._record(language, text, translation, origin, flags),
                document=self._document,
                key=key,
                written=digest(as_read[at] if as_read else translation),
                frame=f"{digest(source)} {reading.frame}" if reading and not at else "",
            )
            records.append(unchanged.get(record, record))
        present = {(each.source, each.translation) for each in records}
        retired = {
            self._record(each.texts[0][0], each.source, each.translation, each.origin, each.flags): None
            for each in self._history
            if each.origin != "source" and (each.source, each.translation) not in present
        }
        others = [
            each
            for each in self._others
            if each.document or not each.origin or (each not in retired and not self._is_among(each, present))
        ]
        count = sum(each.origin == "person" for each in retired)
        return replace(self._tmx, records=[*others, *retired, *records]), count

    def _is_among(self, record: Record, pairs: set[tuple[str, str]]) -> bool:
        return record.format == self._format and not pairs.isdisjoint(record.pairs(self._target))

    def _correct(self, at: int, text: str) -> None:
        record = self._history[at]
        if digest(text) not in (record.written, digest(record.translation)):
            texts = (record.texts[0], (self._target, text))
            self._history[at] = replace(record, texts=texts, origin="person", flags="", xml="")

    def _record(self, language: str, source: str, translation: str, origin: str, flags: str = "") -> Record:
        return Record(((language, source), (self._target, translation)), self._format, origin=origin, flags=flags)


def is_of(record: Record, document: str, target: str) -> bool:
    return bool(record.origin and document) and (record.document, record.texts[-1][0]) == (
        document,
        messages.tag(target),
    )


def padded(text: str, source: str) -> str:
    """With the white space that `source` has at its ends."""
    return source[: len(source) - len(source.lstrip())] + text + source[len(source.rstrip()) :]


def _key(record: Record) -> Key:
    try:
        key = json.loads(record.key)
    except (ValueError, RecursionError):
        return ()
    return tuple(key) if isinstance(key, list) and all(isinstance(part, str | int) for part in key) else ()
