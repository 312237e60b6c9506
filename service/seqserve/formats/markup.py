"""XML as a tree of positions in its text, so that what is not translated comes back as it was written.

Expat checks the document, and is never shown its DTD: no entity is fetched or expanded, and each stays as written.
"""

from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass
from html import escape, unescape
from sys import intern
from xml.parsers import expat

import regex

from seqserve.errors import InvalidRequest, TooLarge
from seqserve.formats.base import MAX_MARKS, MAX_UNIT_CHARS, NEWLINE, Escaping, Key, Member, Options, broken, limit
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN, Marked

ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
SYNTAX = Escaping(ESCAPES)
CDATA_ESCAPES = {">": "]]>&gt;<![CDATA["}

MAX_TAGS = 800_000
_MAX_ATTRIBUTES = 2_000_000
_MAX_DEPTH = 100
_CHUNK_CHARS = 1 << 19  # characters that Expat, which holds the GIL, is given at a time

_QUOTED = r""""[^"]*+"|'[^']*+'"""
_REMARK = r"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)"
_PROLOG = regex.compile(rf"(?s)(?:\s++|{_REMARK}){{0,1000}}+")
_DOCTYPE = regex.compile(
    rf"""(?s)<!DOCTYPE(?:[^\[>"']++|{_QUOTED}){{0,99}}+(?:\[(?:[^\]"'<]++|{_QUOTED}|{_REMARK}|<){{0,50000}}+\]\s*+)?>"""
)
_TOKEN = regex.compile(
    rf"""(?s){_REMARK}|<!\[CDATA\[.*?\]\]>|<(?P<end>/)?(?P<tag>[^\s/>]++)(?:[^>"']++|{_QUOTED}){{0,2001}}+>?"""
)
_ATTRIBUTE = regex.compile(rf"(?<!\s)\s++(?P<name>[^\s=]++)\s*+=\s*+(?P<value>{_QUOTED})")
_OWN_ENTITY = regex.compile(r"&(?=[\w.:-]{1,200}+;)")
_IN_TEXT = regex.compile(
    rf"(?s)(?P<remark>{_REMARK})|<!\[CDATA\[(?P<data>.*?)\]\]>|(?P<entity>&[^;]++;)"
    r"|(?P<space>(?<! ) *+[\t\r\n][ \t\r\n]*+)"
)
_ALL_CDATA = regex.compile(r"(?s)\s*+<!\[CDATA\[(?>(.*?)\]\]>)\s*+")
_DECLARED = regex.compile(rb"""\s{0,99}<\?xml[^>]{0,99}?encoding\s*=\s*["']([\w.:-]{1,40})""")


@dataclass(slots=True)
class Element:
    tag: str  # with its prefix
    start: int
    opened: int  # where the start tag ends
    closed: int  # where the end tag begins
    end: int
    children: "list[Element] | tuple[()]" = ()

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    @property
    def prefix(self) -> str:
        """The namespace prefix, with its colon."""
        return self.tag[: self.tag.rfind(":") + 1]

    def all(self, name: str) -> "list[Element]":
        return [child for child in self.children if child.name == name]

    def first(self, name: str) -> "Element | None":
        return next((child for child in self.children if child.name == name), None)

    def gaps(self) -> Iterator[tuple[int, int]]:
        """The text before each child, and after the last."""
        done = self.opened
        for child in self.children:
            yield done, child.start
            done = child.end
        yield done, self.closed


Role = Callable[[Element], str | None]  # the character that stands for a whole element; None where its text is read


class Tree:
    def __init__(self, text: str, top: Element) -> None:
        self.text = text
        self.top = top  # has no tags, and holds the root element

    def root(self, name: str, kind: str) -> Element:
        if (root := self.top.first(name)) is None:
            raise InvalidRequest(f"The input is not {kind}, since its root element is not <{name}>; check `format`.")
        return root

    def outer(self, element: Element) -> str:
        return self.text[element.start : element.end]

    def inner(self, element: Element) -> str:
        return self.text[element.opened : element.closed]

    def attributes(self, element: Element) -> dict[str, str]:
        found = _ATTRIBUTE.finditer(self.text, element.start, element.opened)
        return {each["name"]: unescape(each["value"][1:-1]) for each in found}

    def start_tag(self, element: Element, changes: dict[str, str | None]) -> str:
        """The start tag with these attributes set, or removed where they are None."""
        written = {name: "" if value is None else f' {name}="{escape(value)}"' for name, value in changes.items()}
        tag = _ATTRIBUTE.sub(lambda old: written.pop(old["name"], old[0]), self.text[element.start : element.opened])
        end = len(tag.rstrip("/> \t\r\n"))
        return tag[:end] + "".join(written.values()) + tag[end:]

    def cdata(self, element: Element) -> tuple[int, int] | None:
        """Where the data is, if the element holds one CDATA section and nothing else."""
        found = _ALL_CDATA.fullmatch(self.text, element.opened, element.closed)
        return found.span(1) if found else None

    def content(self, element: Element, role: Role, keeps_lines: bool = False) -> Marked:
        """The element's text, with its children as inline elements."""
        limit(element.closed - element.opened, MAX_UNIT_CHARS, "characters in one element of text")
        limit(len(element.children), MAX_MARKS, "inline elements in one text")
        gaps = [prose(self.text[start:end], keeps_lines) for start, end in element.gaps()]
        if not element.children:
            return gaps[0]
        children = (self.inline(child, role, keeps_lines) for child in element.children)
        return Marked.join([gaps[0], *(part for pair in zip(children, gaps[1:], strict=True) for part in pair)])

    def inline(self, element: Element, role: Role, keeps_lines: bool = False) -> Marked:
        if character := role(element) or (SPAN if element.opened == element.closed else None):
            return Marked(character, [self.outer(element)])
        start_tag, end_tag = self.text[element.start : element.opened], self.text[element.closed : element.end]
        inner = self.content(element, role, keeps_lines)
        return Marked.join([Marked(OPEN, [start_tag]), inner, Marked(CLOSE, [end_tag])])


def parse(text: str, is_fragment: bool = False, most_tags: int = MAX_TAGS) -> Generator[str, None, Tree]:
    """Parse XML; call it with `yield from`. A fragment may have text, and any number of elements, at its top."""
    limit(text.count("<"), most_tags, "XML tags")
    limit(text.count("="), most_tags * _MAX_ATTRIBUTES // MAX_TAGS, "XML attributes")
    doctype, body = _prolog(text)
    yield from _check(text, doctype, body, is_fragment)
    stack = [Element("", body, body, len(text), len(text))]
    for count, token in enumerate(_TOKEN.finditer(text, body)):
        if count % 100 == 0:
            yield ""
        start, end = token.span()
        if text[end - 1] != ">":
            raise TooLarge("The input has more than the limit of 1,000 attributes in one tag; remove some.")
        if token["end"]:
            element = stack.pop()
            element.closed, element.end = start, end
        elif tag := token["tag"]:
            element, parent = Element(intern(tag), start, end, end, end), stack[-1]
            parent.children = parent.children or []
            parent.children.append(element)
            if text[end - 2] != "/":
                stack.append(element)
                limit(len(stack) - 1, _MAX_DEPTH, "levels of elements")
    return Tree(text, stack[0])


def outline(text: str, options: Options) -> Iterator[object]:
    """Each element's name, with its parent's."""
    pending = [(yield from parse(text)).top]
    while pending:
        pending += (parent := pending.pop()).children
        yield from ((parent.tag, child.tag) for child in parent.children)


def members(
    text: str, options: Options, name: Callable[[Tree, Element, int], Key | None], parents: Collection[str]
) -> Generator[str, None, Member]:
    """`name` takes an element and its place, and gives None for one that is never copied. `parents` are entered."""
    tree = yield from parse(text)
    root = next(iter(tree.top.children))

    def member(element: Element, index: int) -> Member:
        key = name(tree, element, index) if element.tag and element is not root else ()
        found = Member((element.name,) if key is None else key, element.start, element.end)
        found.kind = "fixed" if key is None else "text"
        if not element.tag or element.name in parents:
            found.children = [member(child, at) for at, child in enumerate(element.children)]
            is_list = any(child.name == (0,) for child in found.children)
            found.kind, found.inside = (
                "list" if is_list else "mapping",
                (element.opened if element.tag else 0, element.closed),
            )
        return found

    return member(tree.top, 0)


def root_name(text: str) -> str:
    """The root element's name without its prefix; empty if the text does not begin with an element."""
    found = _TOKEN.match(text[(start := _skip(text, _prolog(text)[1])) : start + 10_000])
    return (found["tag"] or "").rpartition(":")[2] if found else ""


def declared(data: bytes) -> str | None:
    return found[1].decode() if (found := _DECLARED.match(data)) else None


def prose(text: str, keeps_lines: bool = False) -> Marked:
    """Character data with its entities read. Unless it `keeps_lines`, a line break is only a space."""
    limit(len(text), MAX_UNIT_CHARS, "characters in one element of text")
    parts, done = [], 0
    for found in _IN_TEXT.finditer(text):
        if found["space"] and keeps_lines:
            continue
        parts += [Marked.of(text[done : found.start()]), _read(found)]
        done = found.end()
    return Marked.join([*parts, Marked.of(text[done:])]) if parts else Marked.of(text)


def _read(found: "regex.Match[str]") -> Marked:
    if (data := found["data"]) is not None:
        return Marked(Marked.of(data).text, SYNTAX.write(data, Marked.of(data)))
    if found["entity"]:
        meaning = unescape(found[0])
        return Marked(Marked.of(meaning).text if len(meaning) == 1 else SPAN, [found[0]])
    return Marked(POINT if found["remark"] else " ", [found[0]])


def _skip(text: str, start: int) -> int:
    found = _PROLOG.match(text, start)
    return found.end() if found else start


def _prolog(text: str) -> tuple[int, int]:
    """Where the DTD begins and ends. Without one, both are after the declaration and the first comments."""
    start = _skip(text, 0)
    doctype = _DOCTYPE.match(text, start)
    return start, doctype.end() if doctype else start


def _check(text: str, doctype: int, body: int, is_fragment: bool) -> Iterator[str]:
    parser = expat.ParserCreate("utf-8")
    prolog = text[:doctype].lstrip()  # an editor may have left a blank line above the declaration
    skipped = len(NEWLINE.findall(text, 0, doctype - len(prolog))) + len(NEWLINE.findall(text, doctype, body))
    rest = _OWN_ENTITY.sub("_", text[body:]) if body > doctype else text[body:]
    document = f"{prolog}<_>{rest}</_>" if is_fragment else prolog + rest
    try:
        for start in range(0, len(document), _CHUNK_CHARS):
            parser.Parse(document[start : start + _CHUNK_CHARS], False)
            yield ""
        parser.Parse("", True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code).replace("no element found", "it ends before its root element does")
        advice = "; write & as &amp; and < as &lt;" if "invalid token" in cause else ""
        raise broken("XML", error.lineno + skipped, cause + advice) from None
