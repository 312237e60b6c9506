"""From a file's bytes to its text, and back."""

import regex

from seqserve.contracts import charsets
from seqserve.contracts.charsets import Decoded
from seqserve.errors import InvalidRequest
from seqserve.formats.base import line_of

_NOT_TEXT = regex.compile(r"[\x00-\x06\x0e-\x19]|\A(?:%PDF-|\{\\rtf)")
_NOT_WESTERN = regex.compile("[\udc80-\udcff]{5}")  # Western languages have no such runs of accented letters

ASSUMED = "The input is not UTF-8, so it was read as Windows-1252; `encoding` (--encoding) names another."
_ADVICE = "save it as UTF-8, or name its encoding with `encoding` (--encoding)."


def decode(data: bytes, named: str | None = None, declared: str | None = None) -> Decoded:
    """The user's `named` encoding wins, then a byte order mark, then the one that the file has `declared`.

    Only a declared one is kept for writing, since any other may lack the target's letters. Raises InvalidRequest.
    """
    declared = None if charsets.unicode_form(data) else _legacy(declared)
    encoding = _codec(named) if named else declared
    try:
        decoded = charsets.decode(data, encoding, assume_1252=True)
    except UnicodeDecodeError as error:
        expected = encoding or error.encoding
        raise InvalidRequest(f"The input is not valid {expected} at byte {error.start}; {_ADVICE}") from None
    if _NOT_TEXT.search(decoded.text):
        raise InvalidRequest("The input is not plain text; check its name and format, or save it as text first.")
    if decoded.is_assumed and (found := _NOT_WESTERN.search(data.decode(errors="surrogateescape"))):
        raise InvalidRequest(f"Line {line_of(found.string, found.start())} is not UTF-8 or Windows-1252; {_ADVICE}")
    return decoded if decoded.encoding.startswith("utf") else decoded._replace(encoding=declared or "utf-8")


def _legacy(declared: str | None) -> str | None:
    """None for Unicode: a file whose declaration reads as ASCII is not the UTF-16 that it may claim to be."""
    name = _codec(declared or "utf-8")
    return None if name.startswith("utf") else name


def _codec(name: str) -> str:
    if not (known := charsets.lookup(name)):
        raise InvalidRequest(f"{name[:40]!r} is not an encoding; try one such as utf-8, cp1251 or shift_jis.")
    return known


def sample(data: bytes) -> str:
    """The beginning, of which only the ASCII can be trusted."""
    return data[: 1 << 16].decode(charsets.unicode_form(data) or "utf-8", "replace")
