"""File formats: each turns bytes into units of marked text, and back."""

from seqserve.formats import html, plain
from seqserve.formats.base import Format, Options

__all__ = ["FORMATS", "Format", "Options"]

FORMATS: dict[str, Format] = {
    "text": plain.FORMAT,
    "html": html.FORMAT,
}
