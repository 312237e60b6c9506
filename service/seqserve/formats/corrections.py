"""What people have changed in a translated document, whose units have no keys and are known by their order."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from hashlib import blake2b
from typing import NamedTuple

import regex

from seqserve.formats import matching

_SPACE = regex.compile(r"[ \t\r\n]+")


class Found(NamedTuple):
    """A unit of the document as it is now."""

    before: str  # what stands between it and the last unit
    text: str


def digest(text: str) -> str:
    """Wrapping lines again is no correction."""
    return blake2b(_SPACE.sub(" ", text).strip().encode(errors="replace"), digest_size=6).hexdigest()


def changes(texts: Sequence[str], digests: Sequence[str], found: Sequence[Found]) -> Iterator[tuple[int | None, str]]:
    """Each new text, with the place among `texts` of the one that it replaces, or None where it replaces none.

    `digests` are those of the texts as they were written. A text that was deleted is replaced by an empty one.
    """
    present = [digest(each.text) for each in found]
    for kind, first, last, start, end in SequenceMatcher(None, digests, present).get_opcodes():
        old, new = texts[first:last], found[start:end]
        if kind == "equal" or (len(old) != len(new) and digest(" ".join(old)) == digest(_joined(new))):
            continue
        if len(old) == len(new):
            differing = (at for at in range(len(old)) if digests[first + at] != present[start + at])
            yield from ((first + at, new[at].text) for at in differing)
        elif len(old) == 1 and new and _belong_together(old[0], new):
            yield first, _joined(new)
        elif not old and first and all(each.before.isspace() for each in new):  # paragraphs that a person added
            yield first - 1, _joined(found[start - 1 : end])
        else:
            paired = matching.pairs(old, [each.text for each in new])
            yield from ((first + paired[at] if at in paired else None, each.text) for at, each in enumerate(new))
            yield from ((first + at, "") for at in set(range(len(old))) - set(paired.values()))


def _belong_together(old: str, new: Sequence[Found]) -> bool:
    """Whether they are one text that a person has divided, or added paragraphs to."""
    if all(each.before.isspace() for each in new[1:]):
        return True
    return matching.similarity(old, _joined(new)) > max(matching.similarity(old, each.text) for each in new)


def _joined(found: Sequence[Found]) -> str:
    return "".join((each.before if each.before.isspace() else " ") + each.text for each in found).strip()
