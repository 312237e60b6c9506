"""The conventions of catalogues that are nested mappings, which JSON and YAML share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex
from babel import localedata

from seqserve.formats import messages, selection
from seqserve.formats.base import Entry, Key, Member, Options, Parts, indentation
from seqserve.text.marked import Marked

MAX_DEPTH = 40
MAX_STRINGS = 100_000

_LOCALE = regex.compile(r"([a-z]{2})(?:[-_](?:[A-Za-z]{2}|[A-Z][a-z]{3}|\d{3})){0,2}")
_OTHER = regex.compile(r"(?s)(.*_|)other")  # i18next's `item_other`, and Rails's `other`
_DESCRIBED = {"message", "defaultMessage"}  # browser extensions and FormatJS keep notes beside these
_TRANSLATIONS = {"translation", "other"}  # go-i18n has a `description` and a `hash` beside these
_NOTE = "It is a note for translators."


class Scalar(NamedTuple):
    text: str
    start: int
    end: int
    quote: Callable[[str], str]  # writes another text in its style


class String(NamedTuple):
    path: Key
    key: Scalar | None  # in a list there is none
    value: Scalar
    separator: str  # what follows a pair, before the white space


def parts(text: str, strings: Sequence[String], roots: Sequence[Scalar], options: Options) -> Parts:
    """`roots` are the keys at the top. A lone one that names a language, as in Rails, becomes the target's."""
    done = depth = 0
    if len(roots) == 1 and _is_locale(roots[0].text) and all(len(string.path) > 1 for string in strings):
        yield text[: roots[0].start] + roots[0].quote(messages.tag(options.target))
        done, depth = roots[0].end, 1
    siblings: defaultdict[Key, set[str | int]] = defaultdict(set)
    for string in strings:
        siblings[string.path[:-1]].update(string.path[-1:])
        yield ""
    is_described = bool(roots) and all(not _DESCRIBED.isdisjoint(siblings[(root.text,)]) for root in roots)
    is_described = is_described and any("description" in siblings[(root.text,)] for root in roots)
    names = _item_names(strings)
    for path, key, value, separator in strings:
        if path == ("@@locale",):
            yield text[done : value.start] + value.quote(messages.tag(options.target, "_"))
            done = value.end
        is_note = _is_metadata(path) or (is_described and (path[2:] or path[-1] not in _DESCRIBED))
        is_item = path[:-1] in names
        if is_note or (is_item and path[-1] == "id"):
            yield ""
            continue
        is_message = not _TRANSLATIONS.isdisjoint(siblings[path[:-1]]) and (is_item or "hash" in siblings[path[:-1]])
        stays = _NOTE if is_message and path[-1] in ("description", "hash") else ""
        if path[-1:] == ("id",) and path[1:] and isinstance(path[-2], int):
            stays = selection.IDENTIFIER
        named = tuple(names.get(path[: at + 1], part) for at, part in enumerate(path))[depth:]
        marked = messages.mark(Marked.of(value.text))
        written = text[value.start : value.end]
        for name in _plurals(key.text, siblings[path[:-1]], options.target) if key else ():
            assert key
            yield f"{text[done : key.start]}{key.quote(name)}: "
            yield Entry(marked, key=(*named[:-1], name), finish=value.quote, unchanged=written)
            yield separator + indentation(text, key.start)
            done = key.start
        yield text[done : value.start]
        yield Entry(marked, key=named, finish=value.quote, unchanged=written, stays=stays)
        done = value.end
    yield text[done:]


def named(top: Member) -> Member:
    """With its members named as `parts` names their entries."""
    if len(top.children) == 1 and top.children[0].children and _is_locale(str(top.children[0].name[0])):
        top.children[0].name = ()
    pending = [top]
    while pending:
        pending += (parent := pending.pop()).children
        ids = [
            field.value for item in parent.children for field in item.children if field.name == ("id",) and field.value
        ]
        if parent.kind == "list" and len(set(ids)) == len(ids) == len(parent.children):
            parent.kind = "mapping"
            for item, name in zip(parent.children, ids, strict=True):
                item.name = (name,)
    return top


def _item_names(strings: Sequence[String]) -> dict[Key, str]:
    """The items of a list that each have an `id` of their own, as in Hugo, are known by that and not by their place."""
    lists: defaultdict[Key, dict[Key, str]] = defaultdict(dict)
    for path, _, value, _ in strings:
        if path[1:] and path[-1] == "id" and isinstance(path[-2], int):
            lists[path[:-2]][path[:-1]] = value.text
    return {path: name for ids in lists.values() if len(set(ids.values())) == len(ids) for path, name in ids.items()}


def _is_locale(key: str) -> bool:
    return bool((found := _LOCALE.fullmatch(key)) and localedata.exists(found[1]))


def _is_metadata(path: Key) -> bool:
    """ARB describes `title` under `@title`."""
    return bool(path) and isinstance(path[0], str) and (path[0].startswith("@") or path[0] == "$schema")


def _plurals(key: str, siblings: set[str | int], target: str) -> Iterator[str]:
    """The keys to add before this one, if it is the general form of a plural."""
    if len(key) < 200 and (found := _OTHER.fullmatch(key)):
        present = [category for category in messages.CATEGORIES if found[1] + category in siblings]
        if "one" in present:
            for category in messages.missing_categories(target, present, found[1].endswith("_ordinal_")):
                siblings.add(found[1] + category)
                yield found[1] + category
