"""Plain text, all of which is prose."""

from seqserve.formats.base import Format, Options, Parts
from seqserve.text.marked import Marked
from seqserve.text.units import Unit


def read(text: str, options: Options) -> Parts:
    yield Unit(Marked.of(text))


FORMAT = Format(read, (".txt", ".text"))
