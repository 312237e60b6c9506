"""A long text in as few parts as fit a model, of about equal size, cut at paragraphs or else at sentences."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise

from seqserve.contracts.cancellation import checkpoint
from seqserve.text.splitting import sentences


def split(text: str, count: Callable[[str], int], limit: int) -> list[str]:
    """The parts hold all of the text but for white space at the cuts. None has a `count` above `limit`."""
    offsets, totals = [0], [0]  # of the places where a cut may fall: in characters, and in tokens
    for piece, size in _pieces(text, count, limit):
        checkpoint()
        offsets.append(offsets[-1] + len(piece))
        totals.append(totals[-1] + size)
    # A short last part would make the model invent something to reach its least length.
    fewest = len(_cuts(totals, limit))
    even = bisect_left(range(limit), True, key=lambda size: len(_cuts(totals, size)) <= fewest)

    def parts(first: int, last: int) -> Iterator[str]:
        """Pieces may have more tokens together than apart, so each part is counted again."""
        checkpoint()
        part = text[offsets[first] : offsets[last]].strip()
        if count(part) <= limit:
            yield part
        elif last - first > 1:
            yield from parts(first, middle := (first + last) // 2)
            yield from parts(middle, last)
        else:
            yield from (part[start:end] for start, end in sentences.clauses(part, count, limit))

    return [part for first, last in pairwise(_cuts(totals, even)) for part in parts(first, last) if part.strip()]


def _pieces(text: str, count: Callable[[str], int], limit: int) -> Iterator[tuple[str, int]]:
    """Paragraphs, or the sentences of one that is too long, or the clauses of those; each with its count."""
    cutters: list[Callable[[str], Iterator[tuple[int, int]]]] = [
        lambda text: sentences.lines(text, "paragraphs"),
        lambda text: sentences.sentences(text, "en"),
        lambda text: sentences.clauses(text, count, limit // 4),
    ]

    def cut(text: str, depth: int) -> Iterator[tuple[str, int]]:
        for start, end in cutters[depth](text):
            if (size := count(piece := text[start:end])) <= limit or depth + 1 == len(cutters):
                yield piece, size
            else:
                yield from cut(piece, depth + 1)

    return cut(text, 0)


def _cuts(totals: list[int], size: int) -> list[int]:
    """Where to cut so that each part is as long as `size` allows, and has at least one piece."""
    cuts = [0]
    while (last := cuts[-1]) < len(totals) - 1:
        cuts.append(max(bisect_right(totals, totals[last] + size) - 1, last + 1))
    return cuts
