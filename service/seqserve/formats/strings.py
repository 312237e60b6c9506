"""Apple's .strings files: `"key" = "value";`, between comments."""

from collections.abc import Generator
from sys import intern

import regex

from seqserve.formats import messages
from seqserve.formats.base import MAX_UNIT_CHARS, Entry, Format, Member, Options, Parts, broken, limit, line_of
from seqserve.text.marked import Marked

_SKIPPED = regex.compile(r"(?s)\s++|/\*.*?\*/|//[^\r\n]*+")
_SPACE = rf"(?:{_SKIPPED.pattern.removeprefix('(?s)')}){{0,99}}+"
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_PAIR = regex.compile(
    rf"(?s)(?P<key>{_STRING}|[\w.$:/-]++){_SPACE}(?:={_SPACE}(?P<value>{_STRING}|[\w.$:/-]++){_SPACE})?;"
)
_ESCAPE = regex.compile(r"(?s)\\(?:[uU]([0-9a-fA-F]{4})|([0-7]{1,3})|(.))")
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}
_WRITTEN = str.maketrans({meaning: "\\" + letter for letter, meaning in (_MEANINGS | {'"': '"', "\\": "\\"}).items()})


def read(text: str, options: Options) -> Parts:
    limit(text.count("\\"), 500_000, "escapes")
    done = 0
    while done < len(text):
        found = _SKIPPED.match(text, done) or _PAIR.match(text, done)
        if not found:
            raise broken(".strings", line_of(text, done), 'it should have "key" = "value"; with both quotes and the ;')
        if written := found.groupdict().get("value"):
            limit(len(found[0]), MAX_UNIT_CHARS, "characters in one string")
            value = _unquoted(written)
            is_printf = messages.has_arguments(value)
            marked, key = messages.mark(Marked.of(value), is_printf), (intern(_unquoted(found["key"])),)
            yield text[done : found.start("value")]
            yield Entry(marked, messages.syntax(is_printf), key, _quoted, written)
            done = found.end("value")
        yield text[done : found.end()]
        done = found.end()


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    top, done = Member((), 0, len(text), "mapping", inside=(0, len(text))), 0
    while found := _SKIPPED.match(text, done) or _PAIR.match(text, done):
        if key := found.groupdict().get("key"):
            top.children.append(Member((_unquoted(key),), *found.span()))
        done = found.end()
        yield ""
    return top


def _unquoted(written: str) -> str:
    text = _ESCAPE.sub(_meaning, written[1:-1] if written.startswith('"') else written)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji is two escapes


def _meaning(escape: "regex.Match[str]") -> str:
    code, octal, letter = escape.groups()
    return _MEANINGS.get(letter, letter) if letter else chr(int(code, 16) if code else int(octal, 8))


def _quoted(text: str) -> str:
    return f'"{text.translate(_WRITTEN)}"'


FORMAT = Format(read, (".strings",), existing="keys", has_messages=True, members=_members)
