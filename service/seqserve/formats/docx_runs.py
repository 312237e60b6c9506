"""A Word paragraph as marked text, and its translation as runs again.

Runs in another style than most of the paragraph are inline elements. Whatever else it holds is copied.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import regex

from seqserve.formats import markup, messages
from seqserve.text.marked import CLOSE, OPEN, SPAN, Marked

# Runs that differ only in these are of one style, or a word would be cut in two wherever it had been edited.
_INVISIBLE = regex.compile(
    r"""<\w++:(?:lang|noProof|spacing|kern|webHidden)\b[^<>]*+>|</?\w++:rPr\s*+/?>|<\w++:rFonts \w++:hint="\w++"/>"""
)
_CODE = regex.compile("\0([^\0\1]*+)\1")  # stands for an item while its paragraph is translated
_SESSION = regex.compile(r' \w++:rsid\w*+="\w++"')  # Word renews these as it saves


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
        self._items: dict[str, Item] = {}  # by code; an OPEN's style is that of the text inside it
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
                parts.append(self._coded(Item(CLOSE, "")))
                opened.pop()
                differs = is_styled and _looks(item.style) != _looks(opened[-1][0])
            if differs:
                parts.append(self._coded(Item(OPEN, "", item.style)))
                opened.append((item.style or "", True))
            if item.character == OPEN:
                style = next((each.style for each in items[index : index + 20] if not each.character), None)
                item = item._replace(style=opened[-1][0] if style is None else style)
                opened.append((item.style or "", False))
            elif item.character == CLOSE:
                opened.pop()
            parts.append(self._coded(item) if item.character else markup.prose(item.xml))
        parts += [self._coded(Item(CLOSE, ""))] * opened[-1][1]
        return Marked.join(parts)

    def write(self, text: str) -> str:
        written, styles = [], [self._base]
        has_tags: list[bool] = []  # for each open element
        for index, piece in enumerate(_CODE.split(text)):
            if index % 2 == 0:
                tag = f"{self._prefix}t"
                written.append(piece and self._run(styles[-1], f'<{tag} xml:space="preserve">{piece}</{tag}>'))
                continue
            if not (item := self._items.get(piece) or self._added(piece)):
                continue
            if item.character == OPEN:
                has_tags.append(bool(item.xml))
            elif item.character == CLOSE and not (has_tags and has_tags.pop()):
                item = Item(CLOSE, "")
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

    def _coded(self, item: Item) -> Marked:
        """A code tells what the item is and not where, so that it is the same in a translation that is read back."""
        kind, content = {OPEN: "O", CLOSE: "C"}.get(item.character, "X"), _SESSION.sub("", item.xml)
        code = kind + blake2b(content.encode(), digest_size=5).hexdigest()
        if not item.xml and item.character in (OPEN, CLOSE):
            code = "S" + _looks(item.style) if item.character == OPEN else "/"
        if self._items.setdefault(code, item) != item and kind != "C" and item.xml:  # a twin in another style
            self._items[code := f"{code}.{len(self._items)}"] = item
        return Marked(item.character, [f"\0{code}\1"])

    def _added(self, code: str) -> Item | None:
        """What a person put into a translation. Only a style can be had without the rest of their file."""
        style = f"<{self._prefix}rPr>{code[1:]}</{self._prefix}rPr>" if code[:1] == "S" else self._base
        return Item(OPEN, "", style) if code[:1] in ("S", "O") else Item(CLOSE, "") if code[:1] in ("/", "C") else None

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
