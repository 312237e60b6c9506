"""Adding to a source catalogue what only its existing translation has: entries, plural forms, settings and comments."""

from collections.abc import Collection, Generator, Iterator

import regex

from seqserve.formats import messages
from seqserve.formats.base import NEWLINE, Key, Member, indentation, newline_of
from seqserve.text.checking.faults import Edit, edited

# Between members there is nothing else but punctuation, so one pattern does for every format.
_COMMENT = regex.compile(r"(?s)<!--.*?(?:-->|\Z)|/\*.*?(?:\*/|\Z)|(?://|#|(?<![^\r\n])!)[^\r\n]*+")
_REST_OF_LINE = regex.compile(r"[ \t]++(?:#|//)[^\r\n]*+")


def merged(
    text: str, top: Member, old_text: str, old_top: Member, obsolete: Collection[Key]
) -> Generator[object, None, str]:
    """`obsolete` are the paths of members that need not be carried over."""
    edits = []
    for edit in _Merger(text, top, old_text, obsolete).edits(top, old_top, ()):
        edits += [edit] if edit else []
        yield None
    # Insertions at one place keep their order.
    joined: dict[tuple[int, int], str] = {}
    for start, end, inserted in edits:
        joined[start, end] = joined.get((start, end), "") + inserted
    return edited(text, (Edit(*place, inserted) for place, inserted in joined.items()))


class _Merger:
    def __init__(self, text: str, top: Member, old_text: str, obsolete: Collection[Key]) -> None:
        self._text, self._old_text, self._obsolete, self._newline = text, old_text, obsolete, newline_of(text)
        self._own_comments: set[str] = set()
        pending = [top]
        while pending:
            parent = pending.pop()
            pending += parent.children
            self._own_comments.update(comment for own in _comments(text, parent) for comment in own)

    def edits(self, parent: Member, old_parent: Member, path: Key) -> Iterator[Edit | None]:
        own = {child.name: child for child in parent.children}
        if (
            not own
            or parent.value != old_parent.value
            or (parent.kind == "list" and len(own) != len(old_parent.children))
        ):
            return
        last, added = None, []  # the latest member that both have, and the members that follow it in the old file only
        for old, comments in zip(old_parent.children, _comments(self._old_text, old_parent), strict=True):
            comments = [comment for comment in comments if comment not in self._own_comments]
            if not (member := own.get(old.name)):
                if parent.separator == old_parent.separator and old.kind != "fixed":
                    added += [(old, comments)] * ((*path, *old.name) not in self._obsolete)
                yield None
                continue
            yield from self._inserted(parent, last, added)
            last, added = member, []
            yield Edit(member.start, member.start, self._remarks(comments, member)) if comments else None
            if member.children and member.kind == old.kind:
                yield from self.edits(member, old, (*path, *old.name))
            elif parent.separator == old_parent.separator and _replaces(old, member):
                yield Edit(member.start, member.end, self._copy(old, member))
        # What follows in this file and may not be copied, such as XLIFF's target, must stay before a note.
        is_last = not last or parent.children[-1].kind == "fixed"
        yield from self._inserted(parent, parent.children[-1] if is_last else last, added)

    def _inserted(self, parent: Member, last: Member | None, added: list[tuple[Member, list[str]]]) -> Iterator[Edit]:
        first = parent.children[0]
        if added and not last and parent.inside and _COMMENT.search(self._text, parent.inside[0], first.start):
            last = parent.children[-1]  # or the first member would be parted from its comment
        beside = last or first
        gap = parent.separator + self._gap(beside, bool(parent.separator))
        rest = last and not parent.separator and _REST_OF_LINE.match(self._text, last.end)
        at = rest.end() if rest else last.end if last else first.start
        for old, comments in added:
            copy = self._remarks(comments, beside) + self._copy(old, beside)
            yield Edit(at, at, gap + copy if last else copy + gap)

    def _remarks(self, comments: list[str], beside: Member) -> str:
        return "".join(comment + self._gap(beside, False) for comment in comments)

    def _gap(self, member: Member, may_share_line: bool) -> str:
        """The white space that puts another member where this one is."""
        space = indentation(self._text, member.start)
        if NEWLINE.match(space) or may_share_line or self._text.startswith("<", member.start):
            return space
        return self._newline + " " * _column(self._text, member.start)

    def _copy(self, old: Member, beside: Member) -> str:
        """With this file's line ends and indentation. In XML, those may be part of a text."""
        copy = self._old_text[old.start : old.end]
        if copy.startswith("<") or not any(
            _column(*each) for each in ((self._old_text, old.start), (self._text, beside.start))
        ):
            return copy
        before, after = (
            " " * _column(text, each.start) for text, each in ((self._old_text, old), (self._text, beside))
        )
        first, *lines = NEWLINE.split(copy)
        return self._newline.join([first, *(line and after + line.removeprefix(before) for line in lines)])


def _replaces(old: Member, member: Member) -> bool:
    """A translator may change a setting, and give a message plural forms that it lacks in the source."""
    is_plural = bool(old.children) and all(child.name[0] in messages.CATEGORIES for child in old.children)
    return old.kind == member.kind == "setting" or (member.kind == "text" and is_plural)


def _comments(text: str, parent: Member) -> list[list[str]]:
    """Each child's: those above it and the one at the end of its line. The last also gets those below it."""
    found: list[list[str]] = [[] for _ in parent.children]
    if not parent.inside:
        return found
    starts = [parent.inside[0], *(child.end for child in parent.children)]
    ends = [*(child.start for child in parent.children), parent.inside[1]]
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)) if found else ():
        for comment in _COMMENT.finditer(text, start, max(start, end)):
            is_trailing = index == len(found) or (index and not NEWLINE.search(text, start, comment.start()))
            found[index - bool(is_trailing)].append(comment[0].rstrip())
    return found


def _column(text: str, position: int) -> int:
    line = NEWLINE.split(text[max(0, position - 200) : position])[-1]
    return 0 if line.strip(" \t-") else len(line)
