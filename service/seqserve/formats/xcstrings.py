"""Xcode's string catalogues, which hold every language. The target's is added to each string, marked for review."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import regex

from seqserve.errors import InvalidRequest
from seqserve.formats import messages
from seqserve.formats.base import MAX_UNIT_CHARS, Entry, Format, Key, Options, Parts, limit, newline_of
from seqserve.formats.json import checked, quoted
from seqserve.formats.nested import MAX_DEPTH
from seqserve.text.marked import SPAN, Marked

Node = dict[str, Any]

_INDENT = regex.compile(r'\{(?:\r?\n(?P<indent>[ \t]{1,8}))?"(?:[^"\\]|\\.)*+"(?P<colon> ?: ?)')
_SUBSTITUTED = regex.compile(r"%arg\b|%\d\$#@\w{1,99}@|\^\[|\]\([a-zA-Z]{1,30}: ?[^()]{1,200}+\)")


def read(text: str, options: Options) -> Parts:
    catalogue = _catalogue(text)
    earlier = _catalogue(options.earlier)["strings"] if options.earlier else {}
    source, target, strings = catalogue["sourceLanguage"], messages.tag(options.target), catalogue["strings"]
    if target == source:
        raise InvalidRequest("The target is the catalogue's source language; choose another.")
    for key, old in earlier.items():  # Xcode marks the strings that the code has lost in this way
        if key not in strings and old.get("localizations"):
            strings[key] = old | {"extractionState": "stale"}
    for key, string in strings.items():
        own, old = string.get("localizations", {}), earlier.get(key, {}).get("localizations", {})
        original = own.get(source) or {"stringUnit": {"value": key}}
        languages = own | {language: each for language, each in old.items() if language != source}
        if target in old and _values(old.get(source) or {"stringUnit": {"value": key}}) != _values(original):
            options.dropped += _values(languages.pop(target)).values()
        if string.get("shouldTranslate") is not False and key.strip():
            languages[target] = _localized(original, languages.get(target), (key,), options.target)
        if languages:
            strings[key] = _with(string, "localizations", dict(sorted(languages.items())))
        if "comment" in earlier.get(key, {}) and "comment" not in string:
            strings[key] = _with(strings[key], "comment", earlier[key]["comment"])
        yield ""
    style = _INDENT.search(text)
    indent, colon = (style["indent"] or "", style["colon"]) if style else ("  ", " : ")
    yield from _written(catalogue, newline_of(text) * bool(indent), indent, colon)
    yield text[len(text.rstrip()) :]


def _catalogue(text: str) -> Node:
    catalogue = json.loads(checked(text))
    strings = catalogue.get("strings") if isinstance(catalogue, dict) else None
    if not (
        isinstance(strings, dict)
        and isinstance(catalogue.get("sourceLanguage"), str)
        and all(
            isinstance(each, dict) and _is_tree(each.get("localizations", {}), MAX_DEPTH) for each in strings.values()
        )
    ):
        raise InvalidRequest("The input is not a string catalogue with `sourceLanguage` and `strings`; check `format`.")
    found: Node = catalogue
    return found


def _is_tree(node: object, depth: int) -> bool:
    if not isinstance(node, dict) or not depth or not isinstance(node.get("stringUnit", {}), dict):
        return False
    children = (child for name, child in node.items() if isinstance(child, dict) or (depth == MAX_DEPTH and name))
    return all(_is_tree(child, depth - 1) for child in children)


def _values(node: Node, path: Key = ()) -> dict[Key, str]:
    """A localization's texts, by their variations."""
    if isinstance(node.get("value"), str):
        return {path: node["value"]} if node["value"] else {}
    children = ((name, child) for name, child in node.items() if isinstance(child, dict))
    return {key: value for name, child in children for key, value in _values(child, (*path, name)).items()}


def _localized(source: Node, kept: Node | None, key: Key, target: str) -> Node:
    """The target's localization. A translator may have varied it in other ways than the source is, and that stays."""
    kept = kept if kept and _values(kept) else {}
    if isinstance(value := source.get("value"), str):
        limit(len(value), MAX_UNIT_CHARS, "characters in one string")
        is_printf = messages.has_arguments(value)
        marked = Marked.of(value).shrink((*found.span(), SPAN) for found in _SUBSTITUTED.finditer(value))
        entry = Entry(messages.mark(marked, is_printf), messages.syntax(is_printf), key, quoted)
        if kept and isinstance(kept.get("value"), str):
            return kept | {"value": replace(entry, held=kept["value"])}
        return {"state": "needs_review", "value": entry}
    if kept and ("stringUnit" in kept) != ("stringUnit" in source):
        return kept
    if "other" in source and "stringUnit" not in source and key[-1] == "plural":
        source = source | dict.fromkeys(messages.missing_categories(target, source), source["other"])
    node = dict(kept)
    for name, child in source.items():
        own, inner = kept.get(name), key if name in ("stringUnit", "variations") else (*key, name)
        is_node = isinstance(child, dict) and isinstance(own or {}, dict)
        node[name] = _localized(child, own, inner, target) if is_node else kept.get(name, child)
    return dict(sorted(node.items()))


def _with(node: Node, name: str, value: object) -> Node:
    """Xcode keeps its keys in order."""
    return node | {name: value} if name in node else dict(sorted((node | {name: value}).items()))


def _written(node: object, margin: str, indent: str, colon: str, depth: int = 0) -> Parts:
    limit(depth, MAX_DEPTH, "levels")
    if isinstance(node, Entry):
        yield node
        yield "" if node.held is None else quoted(node.held)
    elif isinstance(node, dict | list):
        opening, closing = "{}" if isinstance(node, dict) else "[]"
        items = (
            [(quoted(name) + colon, each) for name, each in node.items()]
            if isinstance(node, dict)
            else [("", each) for each in node]
        )
        yield opening + margin.rstrip(" \t") * (not items and colon == " : ")  # as Xcode writes an empty one
        for index, (name, each) in enumerate(items):
            yield "," * bool(index) + (margin + indent or " " * bool(index)) + name
            yield from _written(each, margin + indent, indent, colon, depth + 1)
        yield margin * bool(items or colon == " : ") + closing
    else:
        yield quoted(node) if isinstance(node, str) else json.dumps(node)


def _outline(text: str, options: Options) -> Iterator[object]:
    for key, string in _catalogue(text)["strings"].items():
        yield key, *string.get("localizations", ())


FORMAT = Format(read, (".xcstrings",), "application/json", existing="merges", has_messages=True, outline=_outline)
