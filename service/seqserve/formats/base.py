"""The types and limits that all formats share."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import regex

from seqserve.errors import InvalidRequest, TooLarge
from seqserve.text.marked import Marked
from seqserve.text.units import Syntax, Unit

MAX_UNIT_CHARS = 1_000_000  # characters
MAX_MARKS = 20_000  # inline elements and the like, in one unit
NEWLINE = regex.compile(r"\r\n?|\n")
_WORD = regex.compile(r"(\p{L})\p{M}*+(?!\1)\p{L}|\p{Lo}")  # a date's pattern, such as MMM d, yyyy, has none

Key = tuple[str | int, ...]
Parts = Iterator[str | Unit]


@dataclass(slots=True)
class Options:
    """The fields of a request that a format may read, and what is known of a file."""

    target: str = ""
    source: str | None = None
    columns: str | None = None
    ignore_tags: Sequence[str] = ()
    splitting_tags: Sequence[str] = ()
    non_splitting_tags: Sequence[str] = ()
    outline_detection: bool = True
    attributes: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    protect: Sequence[str] = ()

    is_file: bool = False
    earlier: str | None = None  # the text of an existing translation, for a format that merges it
    warnings: list[str] = field(default_factory=list)  # about the whole file; a reader adds to them
    dropped: list[str] = field(default_factory=list)  # people's translations that have no place in the result

    @classmethod
    def of(cls, request: object) -> "Options":
        given = vars(request)
        return cls(**{name: given[name] for name in cls.__match_args__ if name in given})


@dataclass(frozen=True, slots=True)
class Entry(Unit):
    """A unit of a file that has a name, or that cannot stand in the file just as it is translated."""

    key: Key = ()
    finish: Callable[[str], str] = str  # from the translation to what stands in the file
    unchanged: str | None = None  # what stands there instead, if the translation is the same as the source
    verbatim: str | None = None  # how it stands in any file of the format, where `finish` depends on this file
    path: Key = ()  # what patterns of keys are matched against, if it has no `key`
    stays: str = ""  # why it is probably not for people, and is translated only if `include` names it
    warning: str = ""  # what to check in its translation
    held: str | None = None  # its translation, which the format writes itself: the entry is only checked


class Left(str):
    """A part that stays because its syntax is unknown. Any prose in it is reported as skipped."""


@dataclass(slots=True)
class Member:
    """A named piece of a catalogue, such as a key with its value, which can be copied into another catalogue."""

    name: Key
    start: int
    end: int
    # Only `text` is matched by key, and a `setting` is taken from the existing file. Nothing `fixed` is copied.
    kind: Literal["text", "setting", "fixed", "mapping", "list"] = "text"
    value: str = ""  # of a text; or the header of a table, whose rows fit only under the same one
    children: "list[Member]" = field(default_factory=list)
    inside: tuple[int, int] | None = None  # the range of its children with their comments, if they can have any
    separator: str = ""  # between its children, before the white space


class Opened(NamedTuple):
    text: str
    save: Callable[[str], bytes]  # from the translated text to the file


@dataclass(frozen=True, slots=True)
class Format:
    """`read` gives the translated document in order: strings as they will stand, and units to translate.

    It raises InvalidRequest for a broken document. During long work it yields empty strings, where it may be stopped.
    """

    read: Callable[[str, Options], Parts]
    suffixes: tuple[str, ...] = ()
    media_type: str = "text/plain"
    root: str | None = None  # the root element that tells it from other XML
    # How an existing translation is used: entries with the same `keys` take its text, or `read` `merges` it.
    existing: Literal["keys", "merges"] | None = None
    declared: Callable[[bytes], str | None] = lambda data: None  # the encoding that a file names
    writes_utf8: bool = False  # whatever the input's encoding, because `read` writes a UTF-8 declaration
    unpack: Callable[[bytes], Opened] | None = None  # for a file that is not text
    has_messages: bool = False  # a program fills its strings in, so `$1` and `a|b` are syntax
    # All of a file that its translation must leave alone, as its parser sees it. By default, the keys.
    outline: Callable[[str, Options], Iterable[object]] | None = None
    # For carrying over what only an existing translation has. It yields as `read` does, and returns the top.
    members: Callable[[str, Options], Generator[str, None, Member]] | None = None


class Escaping(Syntax):
    """A syntax that replaces some characters by escapes."""

    def __init__(self, escapes: Mapping[str, str]) -> None:
        self.escapes = escapes

    def write(self, text: str, source: Marked) -> Sequence[str]:
        return [self.escapes.get(*both) for both in zip(text, super().write(text, source), strict=True)]


def name_of(key: Key) -> str:
    return ".".join(str(each)[:200] for each in key)[:400]


def has_words(unit: Unit) -> bool:
    return bool(_WORD.search(unit.marked.text))


def line_of(text: str, position: int) -> int:
    return 1 + (text.count("\n", 0, position) or text.count("\r", 0, position))


def newline_of(text: str) -> str:
    return found[0] if (found := NEWLINE.search(text)) else "\n"


def indentation(text: str, position: int) -> str:
    """The white space before `position`, from the last line break in it."""
    before = text[max(0, position - 200) : position]
    space = before[len(before.rstrip()) :]
    return space[max((found.start() for found in NEWLINE.finditer(space)), default=0) :]


def broken(kind: str, line: int, cause: str) -> InvalidRequest:
    return InvalidRequest(f"The input is not valid {kind}: on line {line}, {cause.rstrip('.')}.")


def limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge(f"The input has more than the limit of {most:,} {what}; split it.")
