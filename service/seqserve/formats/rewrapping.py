"""Sharing a translated sentence among the lines of subtitles that its source had."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

from seqserve.text.marked import CLOSE, OPEN, UNSPACED

_TOKEN = regex.compile(
    r"(?s)(?P<tag><(?P<end>/)?(?P<name>[a-zA-Z]+)[^<>]{0,300}>)|<\d[\d:.]{0,20}>|\{[^{}]{0,200}\}|&#?\w{1,30};"
    rf"|(?P<cut> ++(?![!?:;»]|[-–—] |$)|(?<=[{UNSPACED}，、。！？])(?=[{UNSPACED}]))"
)


class Slot(NamedTuple):
    size: int  # of the source's words on this line
    before: str  # all that stands between the last line's words and these
    begins_cue: bool


class _Cut(NamedTuple):
    start: int
    end: int
    opened: tuple[tuple[str, str], ...]  # the start tags and the names of the elements that it is inside


def elements(text: str) -> dict[int, int]:
    """From each start tag's position in a marked text to its end tag's. WebVTT's `<c.loud>` ends with `</c>`."""
    ends, opened = {}, []
    for tag in regex.finditer(f"[{OPEN}{CLOSE}]", text):
        if tag[0] == OPEN:
            opened.append(tag.start())
        elif opened:
            ends[opened.pop()] = tag.start()
    return ends


def share(slots: Sequence[Slot], text: str) -> str:
    """Each line gets about the share that it had, and ends at punctuation where some is near."""
    cuts = _cuts(text) if slots[1:] else []
    # With too few words, lines are given up before cues, and then a cue goes on showing the last one's words.
    places = sorted(sorted(range(1, len(slots)), key=lambda place: not slots[place].begins_cue)[: len(cuts)])
    sizes = list(accumulate(slot.size for slot in slots))
    chosen, first = {}, 0
    for index, place in enumerate(places):
        expected = len(text) * sizes[place - 1] / sizes[-1]
        free = range(first, len(cuts) - (len(places) - index - 1))
        _, best = min((_cost(text, cuts[at], expected, slots[place].begins_cue), at) for at in free)
        chosen[place], first = cuts[best], best + 1
    ends = iter([*(cut.start for cut in chosen.values()), len(text)])
    written, words = [], text[: next(ends)]
    for place, slot in enumerate(slots[1:], 1):
        if cut := chosen.get(place):
            opened = cut.opened if slot.begins_cue else ()
            written += [words, *(f"</{name}>" for _, name in reversed(opened)), slot.before]
            words = "".join(tag for tag, _ in opened) + text[cut.end : next(ends)]
        elif slot.begins_cue:
            written += [words, slot.before]
        else:
            words += regex.sub(r"\s*[\r\n]\s*", "", slot.before)
    return "".join([*written, words])


def _cuts(text: str) -> list[_Cut]:
    cuts: list[_Cut] = []
    opened: tuple[tuple[str, str], ...] = ()
    for token in _TOKEN.finditer(text):
        if token["tag"]:
            opened = opened[:-1] if token["end"] else (*opened[-8:], (token["tag"], token["name"]))
        elif token["cut"] is not None and token.start():
            cuts.append(_Cut(*token.span(), opened))
    return cuts


def _cost(text: str, cut: _Cut, expected: float, begins_cue: bool) -> float:
    """The cost of a cut: its distance in characters from the expected place, less if it follows punctuation."""
    pause = 8 if text[cut.start - 1] in ",;:!?，、。！？" else 0
    return abs(cut.start - expected) - pause + (1000 if cut.opened and begins_cue else 0)
