"""A file's text for people, without its markup: what a summary is made from."""

import html
import re

from seqserve.formats import FORMATS, Options, encodings
from seqserve.formats.files import identify
from seqserve.text.marked import ACCELERATOR, MARKS, SPANS, single_spaced
from seqserve.text.units import Unit

_MARKER = re.compile(f"[{SPANS}{MARKS}{ACCELERATOR}]")
_TAG = re.compile(r"<[^<>]*>")


def read(name: str, data: bytes, stated: str | None, encoding: str | None) -> tuple[str, list[str]]:
    """The paragraphs in order with an empty line between them, and warnings. Raises InvalidRequest or TooLarge."""
    format, options = FORMATS[identify(name, data, stated)], Options(is_file=True)
    if format.unpack:
        text = format.unpack(data).text
    else:
        decoded = encodings.decode(data, encoding, format.declared(data))
        text = decoded.text
        options.warnings += [encodings.ASSUMED] * decoded.is_assumed
    paragraphs = (_plain(part) for part in format.read(text, options) if isinstance(part, Unit))
    return "\n\n".join(filter(None, paragraphs)), options.warnings


def _plain(unit: Unit) -> str:
    """A span such as inline code keeps its words."""

    def spelt(marker: re.Match[str]) -> str:
        return html.unescape(_TAG.sub(" ", unit.marked.written[marker.start()])) if marker[0] in SPANS else ""

    text = _MARKER.sub(spelt, unit.marked.text)
    return text.strip().replace("\r\n", "\n") if unit.syntax.has_lines else single_spaced(text)
