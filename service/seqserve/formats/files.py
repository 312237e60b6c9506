"""Reading a file's bytes into the units that need translating, and writing the translated file."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import PurePosixPath
from sys import intern

import regex

from seqserve.contracts.charsets import Decoded
from seqserve.contracts.files import SkippedUnit
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.formats import FORMATS, dialects, encodings, markup, sniffing, verification
from seqserve.formats.base import Entry, Format, Left, Opened, Options, has_words, limit, name_of
from seqserve.formats.earlier import Earlier
from seqserve.formats.memory import Memory, Written
from seqserve.formats.selection import Selection
from seqserve.text.marked import SPAN, Marked
from seqserve.text.units import Translated, Unit

_MAX_UNITS = 500_000
_MAX_SKIPPED = 10_000
_PROSE = regex.compile(
    r"""\b(?:title|label|caption|alt|description)=["']\p{Lu}[^"'\n]{2,200}+"""
    r"|(?<![\w-])\p{Lu}\p{Ll}{0,30}+(?:,? [\p{L}'’-]{1,30}+){2,}+"
)

_UNKNOWN_SYNTAX = "It stands in syntax that is not known, or in what reads as code."
_BROKE = "structure", "Its translation changed a placeholder, a link or the file's structure, so the source stands."
_CONFLICTS = "placeholder", "Its existing translation has other placeholders or links than its source; correct it."
_GUESSED = "stale", "Its list has another length now, so its existing translation was matched by likeness; check it."


def identify(name: str, data: bytes, stated: str | None = None) -> str:
    """The format of the file's name and, for XML, of its root element; or the stated one, if the file may have it."""
    known, suffix = ", ".join(FORMATS), PurePosixPath(name).suffix.lower()
    found = next((each for each, format in FORMATS.items() if suffix in format.suffixes), None)
    stated = stated.lower() if stated else None
    if found == "xml" or stated == "xml":
        root = markup.root_name(encodings.sample(data))
        found = next((each for each, format in FORMATS.items() if format.root == root), found)
    if not stated:
        if not found:
            advice = "if it is really one of them, state `format`; a file in another format must be converted first"
            raise InvalidRequest(f"The name {quote(name)} is of no known format ({known}): {advice}.")
        return found
    if stated not in FORMATS:
        raise InvalidRequest(f"The format {quote(stated)} is unknown; use one of {known}.")
    if objection := sniffing.objection(stated, found, suffix, encodings.sample(data).lstrip("\ufeff")):
        raise InvalidRequest(f"The file is not in the format {stated}: {objection}.")
    return stated


@dataclass(slots=True)
class Occurrence:
    """A unit at one place in the file."""

    unit: Entry
    line: int
    place: str  # by which the memory knows it
    origin: str = "source"  # of its text: the source, the model, or a person
    text: str | None = None  # its translation
    flags: str = ""  # that the model's translation got when it was made, for the memory
    verbatim: str | None = None  # what stands in the file, where that is not made from `text`
    new: int | None = None  # its position in `File.units`, if it is translated now
    kept: int | None = None  # in `File.kept`
    is_trusted: bool = False  # it stood here before, so it stays whatever the checks find
    faults: tuple[tuple[str, str], ...] = ()  # flags with their warnings, besides those of the text's checks

    @property
    def name(self) -> str:
        return name_of(self.unit.key) or f"line {self.line}"

    def written(self, is_translated: bool = True) -> str:
        entry, source = self.unit, str(self.unit)
        if entry.held is not None or self.verbatim is not None:
            return self.verbatim or ""
        text = self.text if is_translated and self.text is not None else source
        return entry.unchanged if entry.unchanged is not None and text == source else entry.finish(text)


class File:
    """Run `read` to its end, translate `units` and check `kept`, and give the translations to `write`."""

    def __init__(self, format: Format, options: Options, encoding: str | None = None) -> None:
        self.units: list[Unit] = []  # each once, however often the file has it
        self.kept: list[Translated] = []
        self.occurrences: list[Occurrence] = []
        self.skipped: list[SkippedUnit] = []
        self.count = 0  # the occurrences of `units` in the file
        self.characters = 0
        self.content = self.memory = b""
        self.warnings, self.dropped = options.warnings, options.dropped
        self._format, self._options, self._encoding = format, replace(options, is_file=True), encoding
        self._selection = Selection(options)
        self._between: list[str] = []  # what stands before each occurrence, and after the last
        self._places: dict[object, int] = {}

    def read(self, data: bytes, existing: bytes | None = None, memory: Memory | None = None) -> Iterator[object]:
        """It yields often, so that the caller can count the work or stop it. Raises InvalidRequest or TooLarge."""
        source, self._save = self._open(data)
        self._earlier = Earlier(self._format, self._options, source, memory)
        text, options = yield from self._earlier.read(existing, lambda data: self._open(data).text)
        line, seen, kept = 1, 0, StringIO()
        for part in self._format.read(text, options):
            written = str(part)
            if isinstance(part, Unit):
                seen += bool(part.marked.text.strip())
                limit(seen, _MAX_UNITS, "paragraphs, messages or cells, with or without words")
                entry = part if isinstance(part, Entry) else Entry(part.marked, part.syntax)
                occurrence = self._occurrence(
                    entry, line + written.count("\n", 0, len(written) - len(written.lstrip()))
                )
                if occurrence.place:
                    self.occurrences.append(occurrence)
                    self._between.append(kept.getvalue())
                    kept = StringIO()
                else:
                    kept.write(occurrence.written())
                written = written if entry.held is None else ""
            else:
                kept.write(part)
                self._report(part, line)
            line += written.count("\n")
            yield None
        self._between.append(kept.getvalue())
        if unused := self._selection.unused():
            self.warnings.append(f"No key of this file matches {', '.join(map(quote, unused[:5]))}.")

    def write(
        self, translations: Sequence[str], source_language: str = "", flags: Sequence[Sequence[str]] = ()
    ) -> Iterator[object]:
        """It yields often, and ends by setting `content`, and `memory` if one was given, with each unit's `flags`."""
        new = [each for each in self.occurrences if each.new is not None]
        for each in new:
            each.text, each.flags = translations[each.new or 0], " ".join(flags[each.new or 0]) if flags else ""
            if verification.differs(each.unit, each.text, self._format.has_messages):
                self._revert(each)
            yield None
        by_key = {each.unit.key: each for each in new}
        for key, old in self._earlier.existing.guesses((each.unit.key, each.text or "") for each in new):
            each = by_key[key]
            each.text, each.verbatim, each.origin, each.new = str(old), old.verbatim, "person", None
            each.is_trusted, each.flags, each.faults = True, "", (_GUESSED,)
        if not (yield from self._read_back()):  # a memory that was edited by hand can break a file too
            for each in self.occurrences:
                each.is_trusted = each.verbatim is not None or each.unit.held is not None
            yield from self._read_back()
        text = self._text(set(range(len(self.occurrences))))
        units = (
            Written(each.place, str(each.unit).strip(), (each.text or str(each.unit)).strip(), each.origin, each.flags)
            for each in self.occurrences
        )
        self.memory, unchanged = yield from self._earlier.finish(text, units, source_language)
        self.content = unchanged or self._save(text)

    def _read_back(self) -> Generator[object, None, bool]:
        """Take back the translations that change the file's structure. False if it is broken without them."""
        suspects = [at for at, each in enumerate(self.occurrences) if each.text is not None and not each.is_trusted]
        culprits = yield from verification.culprits(self._format, self._options, self._text, suspects)
        for at in culprits or ():
            self._revert(self.occurrences[at])
        return culprits is not None

    def _occurrence(self, entry: Entry, line: int) -> Occurrence:
        """What is to become of a unit. One without a `place` is not the source's, or has no words."""
        old, own = self._earlier.take(entry)
        if not own:
            return Occurrence(entry, line, "", text=str(old or entry), verbatim=old.verbatim if old else None)
        marked = dialects.mark(own.marked, self._options.target) if self._format.has_messages else own.marked
        is_longer = len(str(marked)) > len(str(own))  # by the plural forms that the target needs
        entry = replace(entry, marked=marked, unchanged=None if is_longer or old else entry.unchanged)
        found = Occurrence(entry, line, self._earlier.place(entry) if has_words(entry) else "")
        if old or entry.held is not None:
            found.text, found.verbatim = (str(old), old.verbatim) if old else (entry.held, None)
            found.origin, found.flags = self._earlier.origin(entry, found.place, found.text or "")
            found.is_trusted = True
        if not found.place:
            return found
        reason = self._selection.reason_to_leave(entry)
        known = self._earlier.find(entry, found.place) if found.text is None else None
        # Another place's translation of "home" says nothing about an identifier, and may not fit here.
        if known and (
            known.is_own or not (reason or verification.conflicts(entry, known.text, self._format.has_messages))
        ):
            found.text, found.origin, found.flags, found.is_trusted = known
            found.verbatim = self._earlier.existing.verbatim(entry.key, known.text)
        if found.text is not None and not (reason and found.text == str(entry)):
            self._keep(found, found.text)
        elif reason:
            self._skip(name_of(entry.path) or found.name, str(entry), reason)
        else:
            self._place(found)
        return found

    def _place(self, found: Occurrence) -> None:
        self.count += 1
        entry = found.unit
        found.new = self._places.setdefault((entry.marked.text, str(entry), entry.syntax), len(self.units))
        found.origin, found.faults = "model", (("plural", entry.warning),) * bool(entry.warning)
        if found.new == len(self.units):
            marked = self._selection.protect(entry.marked)
            # Interned, since each character beyond Latin-1 would otherwise be a separate 80-byte object.
            shared = marked.written if isinstance(marked.written, str) else list(map(intern, marked.written))
            self.units.append(Unit(Marked(marked.text, shared), entry.syntax))
            self.characters += len(entry.marked.text)
        found.unit = replace(entry, marked=self.units[found.new].marked)

    def _keep(self, found: Occurrence, text: str) -> None:
        is_message = self._format.has_messages
        found.faults = (_CONFLICTS,) * verification.conflicts(found.unit, text, is_message)
        source, translation = (verification.prose(each, is_message) for each in (str(found.unit), text))
        source, translation = (
            self._selection.protect(Marked.of(each)).text.replace(SPAN, " X1 ") for each in (source, translation)
        )
        found.kept = len(self.kept)
        self.kept.append(Translated(Marked.of(source), translation=translation))

    def _revert(self, found: Occurrence) -> None:
        found.text, found.origin, found.new, found.kept = None, "source", None, None
        found.flags, found.faults = "", (_BROKE,)

    def _report(self, part: str, line: int) -> None:
        for number, text in enumerate(part.split("\n"), line) if isinstance(part, Left) else ():
            if _PROSE.search(text[:2000]):
                self._skip(f"line {number}", text, _UNKNOWN_SYNTAX)

    def _skip(self, name: str, text: str, reason: str) -> None:
        if len(self.skipped) < _MAX_SKIPPED:
            self.skipped.append(SkippedUnit(unit=name, text=text.strip()[:200], reason=reason))

    def _text(self, translated: set[int]) -> str:
        """The file with these occurrences translated, besides those that are trusted."""
        units = (each.written(each.is_trusted or at in translated) for at, each in enumerate(self.occurrences))
        return "".join(part for pair in zip(self._between, [*units, ""], strict=True) for part in pair)

    def _open(self, data: bytes) -> Opened:
        if self._format.unpack:
            return self._format.unpack(data)
        decoded = encodings.decode(data, self._encoding, self._format.declared(data))
        if decoded.is_assumed and encodings.ASSUMED not in self.warnings:
            self.warnings.append(encodings.ASSUMED)
        return Opened(decoded.text, (Decoded("", "utf-8") if self._format.writes_utf8 else decoded).encode)
