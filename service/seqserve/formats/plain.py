"""Plain text, all of which is prose."""

import regex

from seqserve.formats.base import Format, Options, Parts
from seqserve.text.marked import Marked
from seqserve.text.units import Unit

_BOUNDARY = regex.compile(r"(?m)^ {0,3}(?P<fence>```|~~~)|(?>\r\n?|\n)[ \t]*+[\r\n]++")


def read(text: str, options: Options) -> Parts:
    """A file is read a paragraph at a time, so that a flag can name its line."""
    done, is_fenced = 0, False
    for found in _BOUNDARY.finditer(text) if options.is_file else ():
        is_fenced ^= bool(found["fence"])
        if not is_fenced and not found["fence"]:
            yield Unit(Marked.of(text[done : found.end()]))
            done = found.end()
    yield Unit(Marked.of(text[done:]))


FORMAT = Format(read, (".txt", ".text"))
