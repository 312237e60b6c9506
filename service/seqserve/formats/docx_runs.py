"""A Word paragraph as marked text, and its translation as runs again.

Runs in another style than most of the paragraph are inline elements. Whatever else it holds is copied.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from seqserve.formats import markup, messages
from seqserve.text.marked import CLOSE, OPEN, SPAN, Marked

# Runs that differ only in these are of one style, or a word would be cut in two wherever it had been edited.
_INVISIBLE = regex.compile(
    r"""<\w++:(?:lang|noProof|spacing|kern|webHidden)\b[^<>]*+>|</?\w++:rPr\s*+/?>|<\w++:rFonts \w++:hint="\w++"/>"""
)
_NUMBERED = regex.compile("\0(.)")
_FIRST_CODE_POINT = 0xF0000  # a private character stands for each item while its paragraph is translated


class Item(NamedTuple):
    """Part of a paragraph: text, or what one character stands for."""

    character: str  # empty for text
    xml: str
    style: str | None = None  # the run's properties; None for what is not inside a run
    field: str = ""  # begin, separate or end


class Runs:
    """One paragraph as marked text, and back."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._items: list[Item] = []  # an OPEN's style is that of the text inside it
        self._base = ""

    def mark(self, items: list[Item]) -> Marked:
        items = list(self._fields(items))
        self._base = _commonest(items)
        # Each open element's style, and whether it is only a change of style.
        parts, opened = [], [(self._base, False)]
        for index, item in enumerate(items):
            is_styled = not item.character or item.character in "-\xad"
            differs = is_styled and _looks(item.style) != _looks(opened[-1][0])
            if opened[-1][1] and (differs or item.character in (OPEN, CLOSE, messages.BREAK)):
                parts.append(self._number(Item(CLOSE, "")))
                opened.pop()
                differs = is_styled and _looks(item.style) != _looks(opened[-1][0])
            if differs:
                parts.append(self._number(Item(OPEN, "", item.style)))
                opened.append((item.style or "", True))
            if item.character == OPEN:
                style = next((each.style for each in items[index : index + 20] if not each.character), None)
                item = item._replace(style=opened[-1][0] if style is None else style)
                opened.append((item.style or "", False))
            elif item.character == CLOSE:
                opened.pop()
            parts.append(self._number(item) if item.character else markup.prose(item.xml))
        parts += [self._number(Item(CLOSE, ""))] * opened[-1][1]
        return Marked.join(parts)

    def write(self, text: str) -> str:
        written, styles = [], [self._base]
        for index, piece in enumerate(_NUMBERED.split(text)):
            if index % 2 == 0:
                tag = f"{self._prefix}t"
                written.append(piece and self._run(styles[-1], f'<{tag} xml:space="preserve">{piece}</{tag}>'))
                continue
            item = self._items[ord(piece) - _FIRST_CODE_POINT]
            if item.character == OPEN:
                styles.append(item.style or "")
            elif item.character == CLOSE and styles[1:]:
                styles.pop()
            written.append(item.xml if item.character == OPEN else self._xml(item))
        return "".join(written)

    def _fields(self, items: list[Item]) -> Iterator[Item]:
        """A field is one word, since Word computes it. A link's text is translated, and a table of contents."""
        ends, begins = {}, []
        for index, item in enumerate(items):
            if item.field == "begin" or (item.character == OPEN):
                begins.append(index)
            elif begins and (item.field == "end" or item.character == CLOSE):
                while item.character == CLOSE and items[begins[-1]].field:
                    begins.pop()
                if bool(item.field) == bool(items[begins[-1]].field):
                    ends[begins.pop()] = index
        done = 0
        for index, item in enumerate(items):
            if index < done:
                continue
            if item.field != "begin" or index not in ends:
                yield item
                continue
            field, done = items[index : ends[index] + 1], ends[index] + 1
            shown = next((at + 1 for at, each in enumerate(field) if each.field == "separate"), 0)
            code = "".join(map(self._xml, field[:shown]))
            if "HYPERLINK" in code and not any(each.field for each in field[shown:-1]):
                yield from (Item(OPEN, code), *field[shown:-1], Item(CLOSE, self._xml(field[-1])))
            else:
                yield Item(SPAN, "".join(map(self._xml, field)))

    def _number(self, item: Item) -> Marked:
        self._items.append(item)
        return Marked(item.character, ["\0" + chr(_FIRST_CODE_POINT + len(self._items) - 1)])

    def _xml(self, item: Item) -> str:
        tag = f"{self._prefix}t"
        content = item.xml if item.character else f'<{tag} xml:space="preserve">{item.xml}</{tag}>'
        return content if item.style is None else self._run(item.style, content)

    def _run(self, style: str, content: str) -> str:
        return f"<{self._prefix}r>{style}{content}</{self._prefix}r>"


def _commonest(items: Sequence[Item]) -> str:
    """The style of most of the text outside links."""
    sizes: Counter[str] = Counter()
    styles, depth = {"": ""}, 0
    for item in items:
        depth += (item.character == OPEN) - (item.character == CLOSE)
        if not item.character and not depth:
            sizes[_looks(item.style)] += len(item.xml)
            styles[_looks(item.style)] = item.style or ""
    return styles[max(sizes, key=sizes.__getitem__, default="")]


def _looks(style: str | None) -> str:
    return _INVISIBLE.sub("", style) if style else ""
