"""Files as people save them, and pieces of them that are small enough for one request."""

import codecs
from collections.abc import Iterator

import regex

from seqserve.errors import InvalidRequest
from seqserve.formats.base import Format, Options

_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DECLARED = regex.compile(rb"""(?i)<meta\s[^>]*charset\s*=\s*["']?([\w-]+)""")
_STRAY_BYTE = regex.compile("[\udc80-\udcff]")
_NOT_TEXT = regex.compile(r"[\x00-\x06\x0e-\x19]|\A(?:%PDF-|\{\\rtf)")
_BREAKS = [regex.compile(pattern, regex.REVERSE) for pattern in (r"\n\s*?\n", r"[\n\r]", r"[.!?]\s|。", r"\s")]


def decode(data: bytes, encoding: str | None = None) -> tuple[str, bool]:
    """The text without a byte order mark, and whether Windows-1252 had to be assumed. Raises InvalidRequest."""
    encoding = encoding or _wide_encoding(data)
    try:
        text = data.decode(encoding) if encoding else data.decode("utf-8", "surrogateescape")
    except LookupError:
        raise InvalidRequest(f"{encoding!r} is not an encoding; try one such as utf-8, cp1251 or shift_jis.") from None
    except UnicodeError as error:
        raise InvalidRequest(
            f"The input is not valid {encoding} ({error}); name its encoding with --encoding."
        ) from None
    if _NOT_TEXT.search(text):
        raise InvalidRequest("The input is not plain text or HTML; save it as one of those first.")
    # Byte by byte, since a UTF-8 file may have had a line pasted in from an older editor.
    text, strays = _STRAY_BYTE.subn(lambda stray: _windows_1252(ord(stray[0]) - 0xDC00), text)
    if strays > 3 and strays > 0.4 * sum(map(str.isalpha, text)):
        raise InvalidRequest("The input is not UTF-8, UTF-16 or Windows-1252; name its encoding with --encoding.")
    return text.lstrip("\ufeff"), strays > 0


def declared_encoding(page: bytes) -> str | None:
    """The encoding other than Unicode that a page's <meta> names, read as a browser reads it."""
    declaration = _DECLARED.search(page[:2048])
    try:
        name = codecs.lookup(declaration[1].decode() if declaration else "utf-8").name
    except LookupError:
        return None
    if name.startswith("utf") or page.startswith(codecs.BOM_UTF8):
        return None
    return "cp1252" if name in ("ascii", "iso8859-1") else name


def pieces(text: str, size: int, format: Format) -> Iterator[str]:
    """They add up to the text. Each is of about `size` characters, and ends between paragraphs where it can."""
    start = end = 0
    for part in format.read(text, Options()):
        end += len(str(part))
        has_lines = not isinstance(part, str) and part.syntax.has_lines
        while has_lines and end - start > size:
            breaks = (pattern.search(text, start + size // 4, start + size) for pattern in _BREAKS)
            cut = next((found.end() for found in breaks if found), start + size)
            yield text[start:cut]
            start = cut
        if end - start >= size and end < len(text):
            yield text[start:end]
            start = end
    yield text[start:]


def _wide_encoding(data: bytes) -> str | None:
    if marked := next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None):
        return marked
    sample = data[:2000]
    for name, high, low in (("utf-16-le", sample[1::2], sample[::2]), ("utf-16-be", sample[::2], sample[1::2])):
        if high.count(0) > 4 * low.count(0) and high.count(0) > len(high) // 10:
            return name
    return None


def _windows_1252(byte: int) -> str:
    return bytes([byte]).decode("cp1252", "ignore") or chr(byte)
