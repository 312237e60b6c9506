"""What every format is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

from seqserve.text.units import Unit


@dataclass(frozen=True, slots=True)
class Options:
    """The fields of a request that a format may read."""

    target: str = ""
    source: str | None = None

    @classmethod
    def of(cls, request: object) -> "Options":
        return cls(**{each.name: getattr(request, each.name) for each in fields(cls) if hasattr(request, each.name)})


Parts = Iterator[str | Unit]


@dataclass(frozen=True, slots=True)
class Format:
    """`read` gives the translated document in order: strings as they will stand, and units to translate.

    It does a bounded amount of work for each part, and raises InvalidRequest for a broken document.
    """

    read: Callable[[str, Options], Parts]
    suffixes: tuple[str, ...] = ()
