"""What a format hands over for translation: prose, and how its document writes prose."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from seqserve.text.marked import Marked
from seqserve.text.splitting import mends


class Syntax:
    """Plain text's. A format whose prose needs escaping has its own."""

    has_lines = True  # otherwise a line break is only white space
    # For markup with prose of its own, such as an image's description: that markup as strings and units.
    embedded: Callable[[str], Iterable["str | Unit"]] | None = None

    def prepare(self, source: Marked) -> Marked:
        """A sentence, written so that its characters are safe beside any word."""
        return source

    def write(self, text: str, source: Marked) -> Sequence[str]:
        """Each character of a model's translation of `source`, as the document must have it."""
        return mends.with_entities(text, source)


PLAIN = Syntax()


@dataclass(frozen=True, slots=True)
class Unit:
    """A paragraph, a message or a cell: no sentence reaches out of it."""

    marked: Marked
    syntax: Syntax = PLAIN

    def __str__(self) -> str:
        return str(self.marked)
