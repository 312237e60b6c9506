"""XLIFF 1.2 and 2: each source without a finished target gets one, with a state that asks for review."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from sys import intern
from typing import NamedTuple

from seqserve.errors import InvalidRequest
from seqserve.formats import markup, messages
from seqserve.formats.base import Entry, Format, Key, Options, Parts, indentation
from seqserve.formats.markup import Element, Tree
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN, Marked

_UNFINISHED = ("new", "needs-translation", "initial")
_REVIEWED = ("approved", "state", "subState")
_PARENTS = ("xliff", "file", "header", "phase-group", "body", "group", "trans-unit", "unit", "notes")
_CODES = {"bpt": OPEN, "bx": OPEN, "sc": OPEN, "ept": CLOSE, "ex": CLOSE, "ec": CLOSE, "sm": POINT, "em": POINT}
_CODES |= {"ph": SPAN, "it": SPAN, "cp": SPAN}
_NAMELESS = "\0"  # before a tag, lets <bpt> pair with <ept>; XML cannot hold it


class _Segment(NamedTuple):
    key: Key
    holder: Element  # a <trans-unit>, or version 2's <segment>
    source: Element
    target: Element | None
    language: str | None  # of the target, as the file states it

    @property
    def is_version_2(self) -> bool:
        return self.holder.name == "segment"


class _Reviewed(NamedTuple):
    """A segment of the existing translation."""

    source: str
    target: str  # with its tags
    held: str
    attributes: dict[str, str]  # of its holder


def read(text: str, options: Options) -> Parts:
    tree = yield from markup.parse(text)
    earlier = yield from _reviewed(options)
    done, replaced, unlabelled = 0, 0, 0
    for each in _walk(tree, tree.root("xliff", "XLIFF")):
        if not isinstance(each, _Segment):
            element, attribute = each
            if not messages.is_same_language(options.target, tree.attributes(element).get(attribute, "")):
                yield text[done : element.start] + tree.start_tag(element, {attribute: messages.tag(options.target)})
                done = element.opened
            continue
        olds, before = earlier.pop(each.key, []), each.holder.first("seg-source") or each.source
        old = next((old for old in olds if old.source == tree.inner(each.source)), None)
        earlier[each.key] = [other for other in olds if other is not old]
        if each.target and not old and _is_finished(tree, each, options.target):
            unlabelled += not each.language and "xml:lang" not in tree.attributes(each.target)
            yield text[done : each.target.start]
            yield replace(_entry(tree, each, before), held=_held(tree, each.target))
            done = each.target.start
            continue
        replaced += not old and _is_finished(tree, each, None)
        changes: dict[str, str | None] = {"state": "translated", "subState": None} if each.is_version_2 else {}
        changes |= {"approved": None} | ({"state": None, **old.attributes, **_own(tree, each)} if old else {})
        yield text[done : each.holder.start] + tree.start_tag(each.holder, changes)
        if each.target:
            yield text[each.holder.opened : each.target.start]
        else:
            yield text[each.holder.opened : before.end] + indentation(text, each.source.start)
        if old:
            yield from (replace(_entry(tree, each, before), held=old.held), old.target)
        else:
            yield from _target(tree, each, before, options.target)
        done = (each.target or before).end
    yield text[done:]
    options.dropped += (old.held for olds in earlier.values() for old in olds)
    if replaced:
        options.warnings.append(f"The file's targets were in another language, so {replaced} were replaced.")
    options.warnings += messages.unlabelled(unlabelled, "target-language")


def _reviewed(options: Options) -> Generator[str, None, dict[Key, list[_Reviewed]]]:
    """A target whose state says that it is unfinished counts too, unless it is a copy of the source."""
    found: dict[Key, list[_Reviewed]] = {}
    old = (yield from markup.parse(options.earlier)) if options.earlier else None
    for each in _walk(old, old.root("xliff", "XLIFF")) if old else ():
        if old and isinstance(each, _Segment) and each.target and (held := _held(old, each.target)).strip():
            if each.language and not messages.is_same_language(options.target, each.language):
                raise InvalidRequest("The existing translation names another language than the target.")
            source = old.inner(each.source)
            if _is_finished(old, each, options.target) or old.inner(each.target) != source:
                reviewed = _Reviewed(source, old.outer(each.target), held, old.attributes(each.holder))
                found.setdefault(each.key, []).append(reviewed)
        yield ""
    return found


def _own(tree: Tree, segment: _Segment) -> dict[str, str]:
    """The holder's attributes, but for those that a reviewer sets."""
    return {name: value for name, value in tree.attributes(segment.holder).items() if name not in _REVIEWED}


def _held(tree: Tree, target: Element) -> str:
    return tree.text[slice(*(tree.cdata(target) or (target.opened, target.closed)))]


def _walk(
    tree: Tree, element: Element, file: str = "", language: str | None = None, translates: bool = True
) -> Iterator[_Segment | tuple[Element, str]]:
    """The segments to translate, and each element that names the target language with its attribute for that."""
    attributes = tree.attributes(element)
    translates = attributes.get("translate", "yes" if translates else "no") != "no"
    is_version_2 = "srcLang" in attributes or attributes.get("version", "").startswith("2")
    if element.name == "xliff" and is_version_2:
        language = attributes.get("trgLang", "")[:40]
        yield element, "trgLang"
    elif element.name == "file":
        file = intern(attributes.get("original") or attributes.get("id", ""))
        if "source-language" in attributes or language is None:
            language = attributes.get("target-language", "")[:40]
            yield element, "target-language"
    if element.name in ("xliff", "file", "body", "group"):
        for child in element.children:
            yield from _walk(tree, child, file, language, translates)
    elif translates and element.name in ("trans-unit", "unit"):
        for index, holder in enumerate(element.all("segment") or [element]):
            if source := holder.first("source"):
                key: Key = (file, intern(attributes.get("id", "")), *([index + 1] if index else []))
                yield _Segment(key, holder, source, holder.first("target"), language)


def _is_finished(tree: Tree, segment: _Segment, language: str | None) -> bool:
    if segment.target is None or not tree.inner(segment.target).replace("<![CDATA[]]>", "").strip():
        return False
    attributes = tree.attributes(segment.holder) | tree.attributes(segment.target)
    stated = attributes.get("xml:lang") if "xml:lang" in tree.attributes(segment.target) else segment.language
    if language and stated and not messages.is_same_language(language, stated):
        return False
    return attributes.get("approved") == "yes" or attributes.get("state") not in _UNFINISHED


def _target(tree: Tree, segment: _Segment, source: Element, language: str) -> Parts:
    tag, stated = segment.source.prefix + "target", tree.attributes(segment.source)
    changes: dict[str, str | None] = {} if segment.is_version_2 else {"state": "needs-review-translation"}
    if "xml:space" in stated:
        changes["xml:space"] = stated["xml:space"]
    if "xml:lang" in stated or (segment.target and "xml:lang" in tree.attributes(segment.target)):
        changes["xml:lang"] = messages.tag(language)
    if segment.target:
        yield tree.start_tag(segment.target, changes).rstrip("/>") + ">"
    else:
        yield Tree(f"<{tag}>", tree.top).start_tag(Element(tag, 0, len(tag) + 2, 0, 0), changes)
    start, end = tree.cdata(source) or (source.opened, source.closed)
    yield tree.text[source.opened : start]
    yield _entry(tree, segment, source)
    yield f"{tree.text[end : source.closed]}</{segment.target.tag if segment.target else tag}>"


def _entry(tree: Tree, segment: _Segment, source: Element) -> Entry:
    keeps_lines = any(tree.attributes(each).get("xml:space") == "preserve" for each in (segment.source, segment.holder))
    data = tree.cdata(source)
    marked = Marked.of(tree.text[slice(*data)]) if data else _content(tree, source, keeps_lines)
    is_printf = messages.has_arguments(marked.text)
    syntax = messages.syntax(is_printf, markup.CDATA_ESCAPES if data else markup.ESCAPES)
    return Entry(messages.mark(marked, is_printf), syntax, segment.key[1:], lambda text: text.replace(_NAMELESS, ""))


def _name(tree: Tree, element: Element, index: int) -> Key | None:
    """A note is known by its text. What the source's tools write is not copied."""
    attributes = tree.attributes(element)
    if element.name in ("note", "alt-trans", "phase"):
        return element.name, " ".join(tree.inner(element).split()) or tree.outer(element)
    if element.name in ("trans-unit", "unit", "group", "file"):
        return element.name, attributes.get("original") or attributes.get("id") or attributes.get("resname", "")
    return (element.name,) if element.name in (*_PARENTS, "source", "segment") else None


def _content(tree: Tree, source: Element, keeps_lines: bool) -> Marked:
    def role(element: Element) -> str | None:
        attributes = tree.attributes(element)
        if attributes.get("translate") == "no" or attributes.get("mtype") == "protected":
            return SPAN
        name = attributes.get("id", "") if element.name == "x" else ""  # as Angular names an element's two ends
        if name == "LINE_BREAK" or attributes.get("ctype") == "lb":
            return messages.BREAK
        return OPEN if name.startswith("START_") else CLOSE if name.startswith("CLOSE_") else _CODES.get(element.name)

    marked = tree.content(source, role, keeps_lines)
    if not source.children:
        return marked
    pairs = zip(marked.text, marked.written, strict=True)
    return Marked(marked.text, [_NAMELESS * (character in OPEN + CLOSE) + written for character, written in pairs])


FORMAT = Format(
    read,
    (".xliff", ".xlf"),
    "application/xliff+xml",
    "xliff",
    "merges",
    markup.declared,
    has_messages=True,
    outline=markup.outline,
    members=partial(markup.members, name=_name, parents=_PARENTS),
)
