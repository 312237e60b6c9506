"""Any XML document or fragment. The text of its elements is translated, and never an attribute.

An element is inline, and so part of a sentence, if its parent has text of its own.
"""

from collections.abc import Iterable

import regex

from seqserve.formats import html, markup, messages, selection
from seqserve.formats.base import MAX_MARKS, MAX_UNIT_CHARS, Entry, Escaping, Format, Key, Options, Parts, limit
from seqserve.formats.markup import Element, Tree
from seqserve.text.marked import SPAN, Marked
from seqserve.text.units import Syntax, Unit

# The names that XHTML, DocBook and DITA have for code, and for what ends a sentence wherever it stands.
_CODE = {"code", "codeblock", "codeph", "filename", "kbd", "literal", "pre", "programlisting", "script", "style"}
_BLOCKS = {"br", "div", "itemizedlist", "li", "note", "ol", "orderedlist", "p", "para", "table", "title", "ul"}
_BLOCKS |= {"indexterm"}
# These are code inside a sentence. Elsewhere an <option> or a <screen> may well hold prose.
_CODE_WORDS = {"apiname", "classname", "cmdname", "command", "computeroutput", "constant", "envar", "filepath"}
_CODE_WORDS |= {"function", "methodname", "option", "parameter", "parmname", "screen", "systemoutput", "userinput"}
_CODE_WORDS |= {"varname", "xmlatt", "xmlelement"}
_PROSE = {*_BLOCKS, "caption", "dd", "dt", "entry", "keyword", "label", "summary", "td", "term", "text", "th"}
_PROSE |= {"a", "b", "em", "i", "span", "strong"}
_NOT_TEXT = regex.compile(r"(?s)(?:\s++|<!--.*?-->|<\?.*?\?>)*+")
_HTML_TAG = regex.compile(r"</[a-zA-Z]\w{0,20}>|<br")
# What only a program reads: an identifier or a constant, a date, encoded data.
_VALUE = regex.compile(r"\s*+(?:true|false|null|\d[\d:.+TZ-]*+|[A-Z]{2,3}|(?:[A-Za-z0-9+/=]{60,}+\s*+)++[\w+/=]*+)\s*+")
_CLASSES = {"category", "control", "kudo", "launchable", "binary"}  # of AppStream, whose values may have capitals
_TRANSLATED = "It is a translation that the file has already."
_IN_CDATA = Escaping(markup.CDATA_ESCAPES)


def read(text: str, options: Options) -> Parts:
    tree = yield from markup.parse(text, is_fragment=not options.is_file)
    yield text[: tree.top.opened]
    yield from _Reader(tree, options).content(tree.top)


class _Reader:
    def __init__(self, tree: Tree, options: Options) -> None:
        self._tree, self._options = tree, options
        self._ignored, self._splitting = set(options.ignore_tags), set(options.splitting_tags)
        self._joining = set(options.non_splitting_tags)
        self._path: Key = ()
        self._stays = ""  # why the element that is being read does

    def content(self, element: Element, is_in_text: bool = False) -> Parts:
        tree, text = self._tree, self._tree.text
        if data := tree.cdata(element):
            yield text[element.opened : data[0]]
            yield from self._data(text[data[0] : data[1]])
            yield text[data[1] : element.closed]
            return
        if _VALUE.fullmatch(text, element.opened, element.closed):
            yield tree.inner(element)
            return
        has_text = not all(_NOT_TEXT.fullmatch(text, *gap) for gap in element.gaps())
        run: list[Marked] = []
        first = element.opened
        originals = {child.tag for child in element.children if "xml:lang" not in tree.attributes(child)}
        for (start, end), child in zip(element.gaps(), [*element.children, None], strict=True):
            run.append(markup.prose(text[start:end]))
            limit(end - first, MAX_UNIT_CHARS, "characters in one element of text")
            if child and self._is_inline(child, has_text):
                run.append(tree.inline(child, self._inline_role))
                limit(len(run) // 2, MAX_MARKS, "inline elements in one text")
                yield ""
                continue
            yield self._entry(
                messages.mark(Marked.join(run) if run[1:] else run[0]),
                markup.SYNTAX,
                not (element.children or is_in_text),
            )
            if child:
                # A file with all its languages, as AppStream's is, has the original without xml:lang.
                is_translation = child.tag in originals and "xml:lang" in tree.attributes(child)
                yield from self._block(child, _TRANSLATED * is_translation, has_text)
                run, first = [], child.end

    def _block(self, element: Element, stays: str, is_in_text: bool) -> Parts:
        text = self._tree.text
        if self._role(element) == SPAN:
            yield self._tree.outer(element)
            return
        yield text[element.start : element.opened]
        outer = self._path, self._stays
        self._path, self._stays = (*self._path, element.name), self._stays or stays
        yield from self.content(element, is_in_text)
        self._path, self._stays = outer
        yield text[element.closed : element.end]

    def _data(self, data: str) -> Iterable[str | Unit]:
        """A feed has HTML in CDATA."""
        limit(len(data), MAX_UNIT_CHARS, "characters in one element of text")
        if not _HTML_TAG.search(data):
            return [self._entry(Marked.of(data), _IN_CDATA, True)]
        parts = html.read(data, self._options)
        return (self._entry(part.marked, part.syntax, False) if isinstance(part, Unit) else part for part in parts)

    def _entry(self, marked: Marked, syntax: Syntax, is_whole: bool) -> Entry:
        """One word that is all of an element is data, unless the element is known to hold prose."""
        name, text = self._path[-1] if self._path else "", marked.text.strip()
        is_word = is_whole and " " not in text and name not in _PROSE and len(text) < 200
        is_data = is_word and (selection.is_token(text) or name in _CLASSES or selection.names_setting((name,)))
        return Entry(marked, syntax, path=self._path, stays=self._stays or selection.IDENTIFIER * is_data)

    def _is_inline(self, element: Element, is_in_text: bool) -> bool:
        if _is_among(element, self._joining):
            return True
        if self._splits(element) or any(map(self._splits, element.children)):
            return False
        return is_in_text or not self._options.outline_detection

    def _splits(self, element: Element) -> bool:
        if _is_among(element, self._splitting):
            return True
        return self._options.outline_detection and element.name in _BLOCKS and not _is_among(element, self._joining)

    def _role(self, element: Element) -> str | None:
        attributes = self._tree.attributes(element)
        opts_out = "no" in (attributes.get("translate"), attributes.get("its:translate"))
        if opts_out or element.name in _CODE or _is_among(element, self._ignored):
            return SPAN
        return None

    def _inline_role(self, element: Element) -> str | None:
        return SPAN if self._options.outline_detection and element.name in _CODE_WORDS else self._role(element)


def _is_among(element: Element, names: set[str]) -> bool:
    return element.tag in names or element.name in names


FORMAT = Format(read, (".xml", ".dita", ".rss"), "application/xml", declared=markup.declared, outline=markup.outline)
