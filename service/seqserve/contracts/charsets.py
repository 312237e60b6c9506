"""From bytes to text, for request bodies, users' files and a model's configuration alike."""

import codecs
import json
import re
from typing import NamedTuple

# Python's codecs include compression, escapes and others that are not character sets.
_CHARSETS = re.compile(
    r"utf-(8|16|32)(-[bl]e|-sig)?|ascii|cp\d+|iso8859-\d+|koi8-.|mac-\w+|shift_jis|euc_..|gb\w+|big5\w*|tis-620"
)
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


class Decoded(NamedTuple):
    text: str  # without a byte order mark
    encoding: str
    has_mark: bool = False
    is_assumed: bool = False  # some bytes were read as Windows-1252, which the user must be told

    def encode(self, text: str) -> bytes:
        return ("\ufeff" * self.has_mark + text).encode(self.encoding, "xmlcharrefreplace")


def lookup(name: str) -> str | None:
    """Python's name for a character set; None for anything else."""
    try:
        known = codecs.lookup(name[:40]).name
    except (LookupError, ValueError):
        return None
    return known if _CHARSETS.fullmatch(known) else None


def unicode_form(data: bytes) -> str | None:
    """The encoding that a byte order mark or zero bytes show, if any."""
    encoding: str = json.detect_encoding(data)
    return None if encoding == "utf-8" else encoding


def decode(data: bytes, encoding: str | None = None, *, assume_1252: bool = False) -> Decoded:
    """Read `encoding`, or else the Unicode form that the data shows, or else UTF-8. Raises UnicodeDecodeError.

    With `assume_1252`, bytes that are not valid in UTF-8 are read as Windows-1252.
    """
    encoding = (encoding or unicode_form(data) or "utf-8").removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-be" if data.startswith((b"\xfe", b"\0")) else "-le"
    try:
        text, is_assumed = data.decode(encoding), False
    except UnicodeDecodeError:
        if not assume_1252 or encoding != "utf-8":
            raise
        text, is_assumed = data.decode(errors="surrogateescape").translate(_WINDOWS_1252), True
    return Decoded(text.lstrip("\ufeff"), encoding, text.startswith("\ufeff"), is_assumed)
