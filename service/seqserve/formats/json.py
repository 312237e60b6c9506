"""JSON catalogues, with or without comments. Only string values are translated."""

import json
from collections.abc import Generator
from sys import intern

import regex

from seqserve.formats import nested
from seqserve.formats.base import Format, Member, Options, Parts, broken, limit
from seqserve.formats.nested import Scalar, String

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+'
_COMMENT = regex.compile(rf'(?s){_STRING}"?(*SKIP)(*FAIL)|//[^\r\n]*+|/\*.*?(?:\*/|\Z)')
_TOKEN = regex.compile(rf'(?s){_STRING}"(\s*+:)?|[][{{}},]')
_ANY_TOKEN = regex.compile(rf'(?s){_STRING}"(\s*+:)?|[][{{}}]|[\w.+-]++')
_NOT_NEWLINE = regex.compile(r"[^\n]")
_SURROGATE = regex.compile(r"\p{Cs}")
_MAX_ITEMS = 500_000


def checked(text: str) -> str:
    """The text with spaces in the place of its comments. Raises InvalidRequest or TooLarge."""
    limit(sum(map(text.count, (*",[{\\", "//", "/*"))), _MAX_ITEMS, "commas, brackets, comments and escapes")
    bare = _COMMENT.sub(lambda comment: _NOT_NEWLINE.sub(" ", comment[0]), text)
    try:
        json.loads(bare, parse_int=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        raise broken("JSON", error.lineno, error.msg.lower().removesuffix(" at").removesuffix(" starting")) from None
    except RecursionError:
        limit(nested.MAX_DEPTH + 1, nested.MAX_DEPTH, "levels")
    return bare


def read(text: str, options: Options) -> Parts:
    bare = checked(text)
    strings, roots, key = [], [], None
    path: list[str | int] = []
    for token in _TOKEN.finditer(bare):
        if token[0] in ("{", "["):
            path.append(0)
            limit(len(path), nested.MAX_DEPTH, "levels")
        elif token[0] in ("}", "]"):
            path.pop()
        elif token[0] == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else path[-1]
        else:
            written = token[0].removesuffix(token[1] or "")
            scalar = Scalar(json.loads(written), token.start(), token.start() + len(written), quoted)
            if token[1]:
                key, path[-1] = scalar, intern(scalar.text)
                roots += [key] * (len(path) == 1)
            elif not _SURROGATE.search(scalar.text):
                strings.append(String(tuple(path), key if path and isinstance(path[-1], str) else None, scalar, ","))
                limit(len(strings), nested.MAX_STRINGS, "strings")
        yield ""
    yield from nested.parts(text, strings, roots, options)


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    stack, key = [Member((), 0, len(text), "mapping", inside=(0, len(text)))], None
    for token in _ANY_TOKEN.finditer(checked(text)):
        if token[1]:
            key = token
        elif token[0] in ("}", "]"):
            closed = stack.pop()
            closed.end, closed.inside = token.end(), closed.inside and (closed.inside[0], token.start())
        else:
            name = json.loads(key[0].removesuffix(key[1])) if key else len(stack[-1].children)
            member = Member((name,) if stack[1:] else (), (key or token).start(), token.end(), "setting")
            stack[-1].children.append(member)
            key = None
            if token[0] in ("{", "["):
                member.kind, member.separator = "list" if token[0] == "[" else "mapping", ","
                member.inside = (token.end(), 0)
                stack.append(member)
            elif token[0].startswith('"'):
                member.kind, member.value = "text", json.loads(token[0])
        yield ""
    nested.named(stack[0].children[0])
    return stack[0]


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


FORMAT = Format(
    read, (".json", ".arb", ".jsonc"), "application/json", existing="keys", has_messages=True, members=_members
)
