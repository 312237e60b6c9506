"""From a file's bytes to its text, and back."""

import codecs
import json
from typing import NamedTuple

import regex

from seqserve.errors import InvalidRequest
from seqserve.formats.base import line_of

_ENDIANS = {("utf-16", True): "utf-16-le", ("utf-16", False): "utf-16-be"}
_ENDIANS |= {("utf-32", True): "utf-32-le", ("utf-32", False): "utf-32-be"}
_KNOWN = regex.compile(r"utf-.*|ascii|cp\d+|iso8859-\d+|koi8-.|mac-\w+|shift_jis|euc_..|gb\w+|big5\w*|tis-620")
_NOT_TEXT = regex.compile(r"[\x00-\x06\x0e-\x19]|\A(?:%PDF-|\{\\rtf)")
_STRAY_BYTE = regex.compile("[\udc80-\udcff]")
_NOT_WESTERN = regex.compile("[\udc80-\udcff]{5}")
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}

ASSUMED = "The input is not UTF-8, so it was read as Windows-1252; `encoding` (--encoding) names another."
_ADVICE = "save it as UTF-8, or name its encoding with `encoding` (--encoding)."


class Decoded(NamedTuple):
    text: str  # without a byte order mark
    encoding: str  # in which to write the translation
    has_mark: bool = False
    is_assumed: bool = False  # some bytes were read as Windows-1252

    def encode(self, text: str) -> bytes:
        return ("\ufeff" * self.has_mark + text).encode(self.encoding, "xmlcharrefreplace")


def decode(data: bytes, named: str | None = None, declared: str | None = None) -> Decoded:
    """The user's `named` encoding wins, then a byte order mark, then the one that the file has `declared`.

    Only a declared one is kept for writing, since any other may lack the target's letters. Raises InvalidRequest.
    """
    encoding: str = json.detect_encoding(data)  # by byte order mark or zero bytes; otherwise UTF-8
    declared = _legacy(declared) if encoding == "utf-8" else None
    encoding = _codec(named) if named else declared or encoding
    encoding = _ENDIANS.get((encoding, not data.startswith((b"\xfe", b"\0"))), encoding.removesuffix("-sig"))
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeError as error:
        raise InvalidRequest(f"The input is not valid {encoding} ({error}); {_ADVICE}") from None
    if _NOT_TEXT.search(text):
        raise InvalidRequest("The input is not plain text; check its name and format, or save it as text first.")
    if found := _NOT_WESTERN.search(text):
        raise InvalidRequest(f"Line {line_of(text, found.start())} is not UTF-8 or Windows-1252; {_ADVICE}")
    if is_assumed := bool(_STRAY_BYTE.search(text)):
        text = text.translate(_WINDOWS_1252)
    written = encoding if encoding.startswith("utf") else declared or "utf-8"
    return Decoded(text.lstrip("\ufeff"), written, text.startswith("\ufeff"), is_assumed)


def _legacy(declared: str | None) -> str | None:
    """None for Unicode: a file whose declaration reads as ASCII is not the UTF-16 that it may claim to be."""
    name = _codec(declared or "utf-8")
    return None if name.startswith("utf") else name


def _codec(name: str) -> str:
    try:
        known = codecs.lookup(name[:40]).name
    except (LookupError, ValueError):
        known = ""
    if not _KNOWN.fullmatch(known) or known == "utf-7":
        raise InvalidRequest(f"{name[:40]!r} is not an encoding; try one such as utf-8, cp1251 or shift_jis.")
    return known


def sample(data: bytes) -> str:
    """The beginning, of which only the ASCII can be trusted."""
    return data[: 1 << 16].decode(json.detect_encoding(data), "replace")
