"""JSON catalogues, with or without comments. Only string values are translated."""

import json
from sys import intern

import regex

from seqserve.formats import nested
from seqserve.formats.base import Format, Options, Parts, broken, limit
from seqserve.formats.nested import Scalar, String

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+'
_COMMENT = regex.compile(rf'(?s){_STRING}"?(*SKIP)(*FAIL)|//[^\r\n]*+|/\*.*?(?:\*/|\Z)')
_TOKEN = regex.compile(rf'(?s){_STRING}"(\s*+:)?|[][{{}},]')
_NOT_NEWLINE = regex.compile(r"[^\n]")
_SURROGATE = regex.compile(r"\p{Cs}")
_MAX_ITEMS = 500_000


def read(text: str, options: Options) -> Parts:
    limit(sum(map(text.count, (*",[{\\", "//", "/*"))), _MAX_ITEMS, "commas, brackets, comments and escapes")
    bare = _COMMENT.sub(lambda comment: _NOT_NEWLINE.sub(" ", comment[0]), text)
    try:
        json.loads(bare, parse_int=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        raise broken("JSON", error.lineno, error.msg.lower().removesuffix(" at").removesuffix(" starting")) from None
    except RecursionError:
        limit(nested.MAX_DEPTH + 1, nested.MAX_DEPTH, "levels")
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
            scalar = Scalar(json.loads(written), token.start(), token.start() + len(written), _quoted)
            if token[1]:
                key, path[-1] = scalar, intern(scalar.text)
                roots += [key] * (len(path) == 1)
            elif not _SURROGATE.search(scalar.text):
                strings.append(String(tuple(path), key if path and isinstance(path[-1], str) else None, scalar, ","))
                limit(len(strings), nested.MAX_STRINGS, "strings")
        yield ""
    yield from nested.parts(text, strings, roots, options)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


FORMAT = Format(read, (".json", ".arb", ".jsonc"), "application/json", existing="keys")
