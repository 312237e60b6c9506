"""A translation memory as TMX 1.4. Units that another program wrote are used, and written back as they were."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from html import escape

import regex

from seqserve.errors import SeqserveError
from seqserve.formats import encodings, markup, messages
from seqserve.formats.markup import Element, Tree

_HEAD = """<?xml version="1.0" encoding="UTF-8"?>
<tmx version="1.4">
  <header creationtool="seqserve" creationtoolversion="1" segtype="paragraph" o-tmf="seqserve" adminlang="en" \
srclang="*all*" datatype="unknown"/>
  <body>"""
_TAIL = "\n  </body>\n</tmx>\n"
_PROPERTIES = ("format", "document", "key", "origin", "flags", "written", "frame")
_PREFIX = "x-seqserve-"
_NOT_XML = regex.compile(r"\x00(?P<code>[^\x00\x01]*+)\x01|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\p{Cs}]")
_DATA = regex.compile(r"(?s)<!--.*?-->|<!\[CDATA\[(.*?)\]\]>|&(?:#(x?)([0-9a-fA-F]{1,7})|(\w{2,4}));")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


@dataclass(frozen=True, slots=True)
class Record:
    """One <tu>. Its texts are as the file's `format` writes them, or plain where it has none."""

    texts: tuple[tuple[str, str], ...]  # each language with its text; in our own, the source and then the translation
    format: str = ""
    document: str = ""  # the translated file that has it at present
    key: str = ""  # its place there
    origin: str = ""  # model, person, or source for a unit that was left; empty for another program's
    flags: str = ""  # that the model's translation got, with spaces between them
    written: str = ""  # a digest of what was put into the file, by which a correction is known
    frame: str = ""  # in a document's first record, digests of its source and of all but its units
    xml: str = field(default="", compare=False)  # as it was read, with any notes

    @property
    def source(self) -> str:
        return self.texts[0][1]

    @property
    def translation(self) -> str:
        return self.texts[-1][1]

    def pairs(self, target: str) -> Iterator[tuple[str, str]]:
        """Its sources, each with the translation into `target`."""
        tag = messages.tag(target)
        if self.origin:
            yield from [(self.source, self.translation)] * (self.texts[-1][0] == tag)
            return
        fitting = (text for language, text in self.texts if messages.is_same_language(tag, language))
        if translation := dict(self.texts).get(tag) or next(fitting, ""):
            yield from (
                (text, translation) for language, text in self.texts if not messages.is_same_language(tag, language)
            )


@dataclass(slots=True)
class Tmx:
    records: list[Record] = field(default_factory=list)
    head: str = _HEAD
    tail: str = _TAIL

    def content(self) -> bytes:
        return "".join([self.head, *(record.xml or _xml(record) for record in self.records), self.tail]).encode()


def read(data: bytes) -> Generator[str, None, Tmx]:
    """Raises InvalidRequest or TooLarge."""
    if not data.strip():
        return Tmx()
    try:
        text = encodings.decode(data, None, markup.declared(data)).text
        text = regex.sub(r"""\A(\s*<\?xml[^>]{0,99}?encoding\s*=\s*["'])[\w.:-]+""", r"\1UTF-8", text)
        tree = yield from markup.parse(text, most_tags=10 * markup.MAX_TAGS)
        body = tree.root("tmx", "TMX").first("body")
    except SeqserveError as error:
        raise type(error)(str(error).replace("The input", "The memory").replace("; check `format`", "")) from None
    if not body:
        return Tmx()
    if body.opened == body.end:
        return Tmx([], text[: body.start] + "<body>", "\n</body>" + text[body.end :])
    records, done = [], body.opened
    for unit in body.all("tu"):
        records.append(_record(tree, unit, text[done : unit.end]))
        done = unit.end
        yield ""
    return Tmx(records, text[: body.opened], text[done:])


def load(data: bytes) -> Tmx:
    reading = read(data)
    while True:
        try:
            next(reading)
        except StopIteration as stop:
            loaded: Tmx = stop.value
            return loaded


def _record(tree: Tree, unit: Element, xml: str) -> Record:
    stated = {tree.attributes(each).get("type"): _text(tree, each) for each in unit.all("prop")}
    texts = []
    for variant in unit.all("tuv"):
        attributes = tree.attributes(variant)
        if segment := variant.first("seg"):
            texts.append((messages.tag(attributes.get("xml:lang") or attributes.get("lang", "")), _text(tree, segment)))
    own = {name: stated.get(_PREFIX + name, "") for name in _PROPERTIES} if len(texts) == 2 else {}
    return Record(tuple(texts), xml=xml, **own)


def _text(tree: Tree, element: Element) -> str:
    """An inline element holds the markup that it stands for."""
    parts = []
    for (start, end), child in zip(element.gaps(), [*element.children, None], strict=True):
        parts.append(_DATA.sub(_meaning, tree.text[start:end].replace("\r\n", "\n")))
        if child:
            inner, kind = _text(tree, child), tree.attributes(child).get("type")
            is_character = kind == "x-character" and regex.fullmatch("[0-9a-f]{1,4}", inner)
            parts.append(chr(int(inner, 16)) if is_character else f"\0{inner}\1" if kind == "x-code" else inner)
    return "".join(parts)


def _meaning(found: "regex.Match[str]") -> str:
    return chr(int(found[3], 16 if found[2] else 10)) if found[3] else found[1] or _ENTITIES.get(found[4], "")


def _xml(record: Record) -> str:
    values = ((name, getattr(record, name)) for name in _PROPERTIES)
    lines: Iterable[str] = [
        *(
            f'<prop type="{_PREFIX}{name}">{_NOT_XML.sub("?", escape(value, False))}</prop>'
            for name, value in values
            if value
        ),
        *(f'<tuv xml:lang="{escape(language)}"><seg>{_segment(text)}</seg></tuv>' for language, text in record.texts),
    ]
    start = f'\n    <tu srclang="{escape(record.texts[0][0])}">'
    return start + "".join(f"\n      {line}" for line in lines) + "\n    </tu>"


def _segment(text: str) -> str:
    def inline(found: "regex.Match[str]") -> str:
        if found["code"] is None:
            return f'<ph type="x-character">{ord(found[0]):x}</ph>'
        return f'<ph type="x-code">{found["code"]}</ph>'

    return _NOT_XML.sub(inline, escape(text, quote=False).replace("\r", "&#13;"))
