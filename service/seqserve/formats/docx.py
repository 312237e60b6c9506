"""Word documents: the body, tables, text boxes, headers, footers and notes. A paragraph is one unit."""

from collections.abc import Iterator
from itertools import groupby

import regex

from seqserve.formats import markup, messages, office
from seqserve.formats.base import MAX_UNIT_CHARS, Entry, Format, Options, Parts, limit
from seqserve.formats.docx_runs import Item, Runs
from seqserve.formats.markup import Element, Tree
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN

_OVERRIDE = regex.compile(r"<(?:\w{1,20}:)?Override\s[^<>]*+>")
_HAS_TEXT = regex.compile(r"wordprocessingml\.(?:document\.main|template\.main|header|footer|footnotes|endnotes)\+xml")
_PART_NAME = regex.compile(r"""PartName\s*=\s*["']/?([^"']+)""")

_CONTAINERS = {"hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "sdtContent", "dir", "bdo"}
_WORDS = {"drawing", "pict", "object", "sym", "oMath", "oMathPara", "fldSimple", "ruby", "pgNum"}
_CHARACTERS = dict.fromkeys(("tab", "ptab", "br", "cr"), messages.BREAK) | {"noBreakHyphen": "-", "softHyphen": "\xad"}
_RAISED = regex.compile(r'val="(sub|super)script"')
_INDEX = regex.compile(r"(?!.*\p{L}{3})\S{1,20}")  # as in H₂O and m², it stays with its neighbour
_STALE = {"proofErr", "lastRenderedPageBreak"}  # Word's annotations of the original text, which no longer apply
_MAX_COPIED_CHARS = 60_000_000  # at worst, a paragraph's longest run properties are copied into each run
_MAX_PARAGRAPH_ITEMS = 50_000  # in one paragraph


def _parts_with_text(table: str) -> Iterator[str]:
    for override in _OVERRIDE.findall(table):
        if _HAS_TEXT.search(override):
            yield from _PART_NAME.findall(override)


def read(text: str, options: Options) -> Parts:
    limit(text.count("<"), markup.MAX_TAGS, "XML tags")
    copied = 0
    for index, part in enumerate(text.split(office.SEPARATOR)):
        tree = yield from markup.parse(part)
        root = next(iter(tree.top.children))
        yield office.SEPARATOR * bool(index) + part[: root.start]
        reader = _Part(tree, root, copied)
        yield from reader.block(root)
        copied = reader.copied
        yield part[root.end :]


class _Part:
    def __init__(self, tree: Tree, root: Element, copied: int) -> None:
        self._tree, self._name, self._prefix = (
            tree,
            {"hdr": "header", "ftr": "footer"}.get(root.name, root.name),
            root.prefix,
        )
        self._count, self.copied = 0, copied

    def block(self, element: Element) -> Parts:
        text, done = self._tree.text, element.start
        for paragraph in self._paragraphs(element):
            yield text[done : paragraph.start]
            yield from self._paragraph(paragraph)
            done = paragraph.end
        yield text[done : element.end]

    def _paragraphs(self, element: Element) -> Iterator[Element]:
        for child in element.children:
            if child.tag == f"{self._prefix}p":
                yield child
            elif child.children:
                yield from self._paragraphs(child)

    def _paragraph(self, paragraph: Element) -> Parts:
        """A child that holds a text box divides it, and the box's paragraphs are units of their own."""
        self._count += 1
        key, text, done = (f"{self._name}, paragraph {self._count}",), self._tree.text, paragraph.start
        children = (child for child in paragraph.children if child.name != "pPr")
        for has_box, group in groupby(children, lambda child: any(self._paragraphs(child))):
            own = list(group)
            yield text[done : own[0].start]
            done = own[-1].end
            if has_box:
                for child in own:
                    yield from self._boxed(child, key)
            else:
                yield self._entry(
                    [item for child in own for item in self._items(child)], key, text[own[0].start : done]
                )
        yield text[done : paragraph.end]

    def _boxed(self, element: Element, key: tuple[str]) -> Parts:
        """Some programs put the paragraph's own text into the run that holds the box."""
        text, done = self._tree.text, element.start
        for child in element.children:
            if child.tag == f"{self._prefix}t" and child.opened < child.closed:
                yield text[done : child.opened]
                yield Entry(markup.prose(self._tree.inner(child)), markup.SYNTAX, key)
                done = child.closed
            elif child.children:
                yield text[done : child.start]
                yield from self._boxed(child, key) if child.name in {"r", *_CONTAINERS} else self.block(child)
                done = child.end
        yield text[done : element.end]

    def _items(self, element: Element) -> Iterator[Item]:
        tree = self._tree
        if element.tag == f"{self._prefix}r":
            properties = element.first("rPr")
            style = tree.outer(properties) if properties else ""
            index = _RAISED.search(style)
            for child in element.children:
                if child.name == "t" and index and _INDEX.fullmatch(tree.inner(child)):
                    yield Item(SPAN if index[1] == "sub" else POINT, tree.outer(child), style)
                elif child.name == "t":
                    yield Item("", tree.inner(child), style)
                elif child is not properties and child.name not in _STALE:
                    field = tree.attributes(child).get(f"{self._prefix}fldCharType", "")
                    yield Item(self._character(child), tree.outer(child), style, field)
        elif element.name in _CONTAINERS and (
            inner := [each for each in element.children if not each.name.endswith("Pr")]
        ):
            yield Item(OPEN, tree.text[element.start : inner[0].start])
            for child in inner:
                yield from self._items(child)
            yield Item(CLOSE, tree.text[inner[-1].end : element.end])
        elif element.name not in _STALE:
            yield Item(self._character(element), tree.outer(element))

    def _character(self, element: Element) -> str:
        is_word = element.name in _WORDS and not element.first("anchor")  # a floating picture is beside the text
        return _CHARACTERS.get(element.name, SPAN if is_word else POINT)

    def _entry(self, items: list[Item], key: tuple[str], written: str) -> str | Entry:
        limit(len(items), _MAX_PARAGRAPH_ITEMS, "runs in one paragraph")
        limit(sum(len(item.xml) for item in items if not item.character), MAX_UNIT_CHARS, "characters in one paragraph")
        self.copied += len(items) * max((len(item.style or "") for item in items), default=0)
        limit(self.copied, _MAX_COPIED_CHARS, "characters of run properties to write")
        if not any(item.xml.strip() for item in items if not item.character):
            return written
        runs = Runs(self._prefix)
        return Entry(runs.mark(items), markup.SYNTAX, key, runs.write, written)


FORMAT = Format(
    read,
    (".docx", ".dotx"),
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    unpack=lambda data: office.unpack(data, "DOCX", _parts_with_text),
)
