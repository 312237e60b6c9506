"""What a format hands over for translation: prose, and how its document writes prose."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from seqserve.text.marked import Marked
from seqserve.text.splitting import normalize


class Syntax:
    """How prose is written in plain text. A format whose prose needs escaping has a subclass."""

    has_lines = True  # otherwise a line break is only white space
    # For markup with prose of its own, such as an image's description: that markup as strings and units.
    embedded: Callable[[str], Iterable["str | Unit"]] | None = None

    def prepare(self, source: Marked) -> Marked:
        """Escape the source's characters that could become markup once other words stand beside them."""
        return source

    def write(self, text: str, source: Marked) -> Sequence[str]:
        """Each character of a translation of `source`, escaped for the document."""
        return normalize.with_entities(text, source)

    def markup(self, written: str) -> Iterable[str]:
        """What a parser finds in a unit besides prose, tags and placeholders. A translation must have the same."""
        return ()


PLAIN = Syntax()


@dataclass(frozen=True, slots=True)
class Unit:
    """A paragraph, a message or a cell: no sentence reaches out of it."""

    marked: Marked
    syntax: Syntax = PLAIN

    def __str__(self) -> str:
        return str(self.marked)


@dataclass(frozen=True, slots=True)
class Translated(Unit):
    """A unit that has a translation already, which is only to be checked."""

    translation: str = ""
