"""Elements that touch, as in <span>Price</span><span>Quantity</span>, are separate texts."""

from collections.abc import Callable, Iterator

import regex

from seqserve.text.marked import CLOSE, OPEN, SPAN, Marked
from seqserve.text.splitting.normalize import pair_tags

# In plain text such tags are protected spans.
_TAGS = f"[{OPEN}{CLOSE}{SPAN}]"
_JOINT = regex.compile(
    rf"(?<=(?P<before>\p{{L}}{{1,30}}+|[^\s{OPEN}{CLOSE}{SPAN}])){_TAGS}{{2,40}}+(?=(?P<after>\p{{L}}{{1,30}}+|[\d\p{{Sc}}]))"
    rf"|(?<=(?P<before> )){CLOSE}{_TAGS}{{1,40}}+(?=(?P<after> ))"  # each has its own padding
)
_END_TAG = ("</", "&lt;/")


def apart(marked: Marked, pieces: Callable[[str], int]) -> Iterator[Marked]:
    """The text, cut between such elements, unless they are halves of a word. `pieces` counts a word's tokens."""
    done = 0
    for joint in () if isinstance(marked.written, str) else _JOINT.finditer(marked.text):
        before, after = joint["before"], joint["after"]
        is_one_word = (before + after)[1:].islower() and (
            len(before) == 1 or pieces(before + after) < pieces(before) + pieces(after)
        )
        cut = next((at for at in range(joint.start() + 1, joint.end()) if _is_between(marked, at)), None)
        if cut and not (is_one_word and after.islower() and before.isalpha()) and not (before + after).isdigit():
            yield pair_tags(marked[done:cut])
            done = cut
    yield pair_tags(marked[done:]) if done else marked


def _is_between(marked: Marked, at: int) -> bool:
    """Whether an element ends before this position, and one begins at it."""
    last, following = marked.written[at - 1 : at + 1]
    ends = marked.text[at - 1] == CLOSE or last.startswith(_END_TAG)
    return ends and (marked.text[at] == OPEN or (following[:1] == "<" and following[:2] != "</"))
