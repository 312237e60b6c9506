"""Reading a file's bytes into the units that need translating, and writing the translated file."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from io import StringIO
from pathlib import PurePosixPath
from sys import intern
from typing import NamedTuple

import regex

from seqserve.contracts.charsets import Decoded
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, SeqserveError
from seqserve.formats import FORMATS, encodings, markup
from seqserve.formats.base import Entry, Format, Key, Opened, Options, limit
from seqserve.text.marked import Marked
from seqserve.text.units import Unit

_MAX_UNITS = 500_000
_MAX_KEYS = 100_000
_WORD = regex.compile(r"(\p{L})\p{M}*+(?!\1)\p{L}|\p{Lo}")  # a date's pattern, such as MMM d, yyyy, has none


def identify(name: str, data: bytes, stated: str | None = None) -> str:
    """The format that is stated, or the one of the file's name and, for XML, of its root element."""
    known = ", ".join(FORMATS)
    if stated:
        if stated.lower() not in FORMATS:
            raise InvalidRequest(f"The format {quote(stated)} is unknown; use one of {known}.")
        return stated.lower()
    suffix = PurePosixPath(name).suffix.lower()
    found = next((each for each, format in FORMATS.items() if suffix in format.suffixes), None)
    if not found:
        raise InvalidRequest(
            f"The name {quote(name)} is of no known format; if the file has one of {known}, state `format`."
        )
    root = markup.root_name(encodings.sample(data)) if found == "xml" else ""
    return next((each for each, format in FORMATS.items() if format.root == root), found)


class _Occurrence(NamedTuple):
    unit: Unit
    source: int  # in `File.units`
    line: int


class File:
    """Run `read` to its end, translate `units`, and give the translations to `write`."""

    def __init__(self, format: Format, options: Options, encoding: str | None = None) -> None:
        self.units: list[Unit] = []  # each once, however often the file has it
        self.count = 0  # the units' occurrences in the file
        self.characters = 0
        self.content = b""
        self.warnings = options.warnings
        self._format, self._options, self._encoding = format, replace(options, is_file=True), encoding
        self._parts: list[str | _Occurrence] = []
        self._places: dict[object, int] = {}

    def read(self, data: bytes, existing: bytes | None = None) -> Iterator[None]:
        """It yields often, so that the caller can count the work or stop it. Raises InvalidRequest or TooLarge."""
        text, self._save = self._open(data)
        options = self._options
        known: Mapping[Key, str] = {}
        if existing:
            if not self._format.existing:
                raise InvalidRequest(
                    "This format has no keys by which to match an `existing` translation; leave it out."
                )
            try:
                options = replace(options, earlier=self._open(existing).text)
                known = yield from self._known(options.earlier or "")
            except SeqserveError as error:
                raise type(error)(str(error).replace("The input", "The existing translation")) from None
        line, seen, used, kept = 1, 0, set(), StringIO()
        for part in self._format.read(text, options):
            seen += isinstance(part, Unit) and bool(part.marked.text.strip())
            limit(seen, _MAX_UNITS, "paragraphs, messages or cells, with or without words")
            if isinstance(part, Entry) and part.key in known:
                used.add(part.key)
                part = part.finish(known[part.key])
            elif isinstance(part, Unit) and not _WORD.search(part.marked.text):
                part = _finished(part, str(part))
            if isinstance(part, Unit):
                written = str(part)
                line += written.count("\n", 0, len(written) - len(written.lstrip()))
                self._parts += [kept.getvalue(), self._place(part, line)]
                line, kept = line + written.lstrip().count("\n"), StringIO()
            elif part:
                line += part.count("\n")
                kept.write(part)
            yield
        self._parts.append(kept.getvalue())
        if lost := [key for key in known if key not in used]:
            names = ", ".join(quote(_name(key)) for key in lost[:5])
            self.warnings.append(f"The source lacks {len(lost)} of the existing keys, which were left out: {names}.")

    def places(self) -> Iterator[tuple[str, int]]:
        """Each occurrence's name and its unit's index, in the file's order."""
        for part in self._parts:
            if isinstance(part, _Occurrence):
                key = part.unit.key if isinstance(part.unit, Entry) else ()
                yield _name(key) or f"line {part.line}", part.source

    def write(self, translations: Sequence[str]) -> Iterator[None]:
        """It yields often, and ends by setting `content`."""
        written = []
        for part in self._parts:
            written.append(part if isinstance(part, str) else _finished(part.unit, translations[part.source]))
            yield
        self.content = self._save("".join(written))

    def _open(self, data: bytes) -> Opened:
        if self._format.unpack:
            return self._format.unpack(data)
        decoded = encodings.decode(data, self._encoding, self._format.declared(data))
        if decoded.is_assumed and encodings.ASSUMED not in self.warnings:
            self.warnings.append(encodings.ASSUMED)
        return Opened(decoded.text, (Decoded("", "utf-8") if self._format.writes_utf8 else decoded).encode)

    def _known(self, text: str) -> Generator[None, None, Mapping[Key, str]]:
        """An existing translation's texts by key. It is read without a target, so that no plural forms are added."""
        texts: dict[Key, str] = {}
        counts: Counter[Key] = Counter()
        by_keys = self._format.existing == "keys" and text.strip()
        for part in self._format.read(text, replace(self._options, target="")) if by_keys else ():
            if isinstance(part, Entry) and str(part).strip():
                texts[part.key] = str(part)
                counts[part.key] += 1
                limit(len(texts), _MAX_KEYS, "keys")
            yield
        if doubtful := next((key for key, count in counts.items() if count > 1), None):
            raise InvalidRequest(f"The input has the key {quote(_name(doubtful))} twice; give each entry its own.")
        if () in texts:
            raise InvalidRequest("The input has an entry without a key; a table needs a column of them, such as an id.")
        return texts

    def _place(self, unit: Unit, line: int) -> _Occurrence:
        self.count += 1
        text, written = unit.marked.text, unit.marked.written
        index = self._places.setdefault((text, str(unit), unit.syntax), len(self.units))
        if index == len(self.units):
            # Interned, since each character beyond Latin-1 would otherwise be a separate 80-byte object.
            shared = written if isinstance(written, str) else list(map(intern, written))
            self.units.append(Unit(Marked(text, shared), unit.syntax))
            self.characters += len(text)
        return _Occurrence(replace(unit, marked=self.units[index].marked), index, line)


def _finished(unit: Unit, translation: str) -> str:
    if not isinstance(unit, Entry):
        return translation
    return unit.unchanged if unit.unchanged is not None and translation == str(unit) else unit.finish(translation)


def _name(key: Key) -> str:
    return ".".join(str(each)[:200] for each in key)[:400]
