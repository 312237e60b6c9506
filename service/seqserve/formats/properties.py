"""Java's .properties, as `java.util.Properties` reads them."""

from collections.abc import Generator, Iterator
from functools import partial
from sys import intern

import regex

from seqserve.formats import messages
from seqserve.formats.base import MAX_UNIT_CHARS, Entry, Format, Member, Options, Parts, broken, limit, line_of
from seqserve.text.marked import Marked

_JOINT = r"\\(?:\r\n?|\n)[ \t\f]*+"  # of a line that goes on
_SPACE = rf"(?:[ \t\f]|{_JOINT})*+"
_LINE = regex.compile(
    rf"(?s)[ \t\f]*+(?:[#!][^\r\n]*+|(?=[^\r\n])(?P<key>(?:[^\\=: \t\f\r\n]++|{_JOINT}|\\.?)*+){_SPACE}[=:]?{_SPACE}"
    rf"(?P<value>(?:[^\\\r\n]++|{_JOINT}|\\.?)*+))?(?:[\r\n]++|\Z)"
)
_ESCAPE = regex.compile(rf"(?s){_JOINT}|\\(?:u(?P<code>[0-9a-fA-F]{{4}})|(?P<letter>.)|\Z)")
_BAD_ESCAPE = regex.compile(r"(?s)\\(?:u(?![0-9a-fA-F]{4})|.(*SKIP)(*FAIL))")
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}
_WRITTEN = str.maketrans({meaning: "\\" + letter for letter, meaning in (_MEANINGS | {"\\": "\\"}).items()})
_MESSAGE_FORMAT = regex.compile(r"\{\d{1,3}[,}]|''")
_LONE_APOSTROPHE = regex.compile(r"\p{L}'\p{L}")


def read(text: str, options: Options) -> Parts:
    done, is_ascii = 0, text.isascii() and (options.earlier or "").isascii()
    for line in _pairs(text):
        value, written = _meaning(line["value"]), line["value"]
        marked = Marked.of(value)
        # MessageFormat wants each apostrophe doubled. A string with a lone one is filled in by something else.
        is_message = bool(_MESSAGE_FORMAT.search(value)) and not _LONE_APOSTROPHE.search(value)
        if is_message:
            marked = marked.shrink((*found.span(), "'") for found in regex.finditer("''", value))
        is_printf = not is_message and messages.has_arguments(value)
        syntax = messages.syntax(is_printf, {"'": "''"} if is_message else None)
        key, finish = (intern(_meaning(line["key"])),), partial(_escaped, is_ascii)
        yield text[done : line.start("value")]
        yield Entry(messages.mark(marked, is_printf), syntax, key, finish, written, written)
        done = line.end("value")
    yield text[done:]


def _pairs(text: str) -> Iterator["regex.Match[str]"]:
    limit(text.count("\\"), 2_000_000, "escapes")
    for line in _LINE.finditer(text):
        if line["value"]:
            limit(len(line[0]), MAX_UNIT_CHARS, "characters in one string")
            if bad := _BAD_ESCAPE.search(text, *line.span()):
                raise broken(".properties", line_of(text, bad.start()), r"\u lacks its four digits; write a \ as \\")
            yield line


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    top = Member((), 0, len(text), "mapping", inside=(0, len(text)))
    for line in _LINE.finditer(text):
        if line["key"] is not None:
            top.children.append(Member((_meaning(line["key"]),), line.start("key"), line.end("value")))
        yield ""
    return top


def _meaning(written: str) -> str:
    def character(escape: "regex.Match[str]") -> str:
        letter = escape["letter"] or ""
        return chr(int(escape["code"], 16)) if escape["code"] else _MEANINGS.get(letter, letter)

    return _ESCAPE.sub(character, written).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _escaped(is_ascii: bool, text: str) -> str:
    """A file in ASCII stays so, since it then reads the same as UTF-8 and as the Latin-1 of older programs."""

    def units(letters: "regex.Match[str]") -> str:
        return "\\u" + letters[0].encode("utf-16-be").hex(" ", 2).upper().replace(" ", "\\u")

    written = regex.sub(r"\A[ =:]", r"\\\g<0>", text.translate(_WRITTEN))
    return regex.sub(r"[^\0-\x7f]++", units, written) if is_ascii else written


FORMAT = Format(read, (".properties",), existing="keys", has_messages=True, members=_members)
