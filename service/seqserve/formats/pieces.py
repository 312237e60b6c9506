"""Pieces of a long text that are small enough for one request."""

from collections.abc import Iterator

import regex

from seqserve.formats.base import Format, Options

_BREAKS = [regex.compile(pattern, regex.REVERSE) for pattern in (r"\n\s*?\n", r"[\n\r]", r"[.!?]\s|。", r"\s")]


def pieces(text: str, size: int, format: Format) -> Iterator[str]:
    """Split the text into pieces of about `size` characters, between paragraphs where possible."""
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
