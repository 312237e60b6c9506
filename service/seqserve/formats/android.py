"""Android's string resources: strings, arrays, and plurals with the quantities that the target language needs."""

from collections.abc import Iterator
from functools import partial
from sys import intern

import regex

from seqserve.formats import markup, messages, selection
from seqserve.formats.base import Entry, Format, Key, Options, Parts, indentation
from seqserve.formats.markup import Element, Tree
from seqserve.text.marked import POINT, SPAN, Marked

_REFERENCE = regex.compile(r"\s*+[@?][\w.:+*/-]++\s*+")
_ESCAPE = regex.compile(r'(?s)\\(?:u(?P<code>[0-9a-fA-F]{4})|(?P<other>.))|"')
_MEANINGS = {"n": messages.BREAK, "t": messages.BREAK}
_ESCAPES = {'"': '\\"', "\\": "\\\\"}
# An apostrophe is escaped last, so that the model is free to drop or add one.
_UNESCAPED = regex.compile(r"""(?s)(?:\\.|<[a-zA-Z/][^<>]*+>|<!--.*?(?:-->|\Z))(*SKIP)(*FAIL)|'|(?<=\A\s*)[@?]""")
_UNESCAPED_IN_CDATA = regex.compile(r"(?s)\\.(*SKIP)(*FAIL)|'")


def read(text: str, options: Options) -> Parts:
    tree = yield from markup.parse(text)
    done = 0
    for key, element, added in _strings(tree, options.target):
        for quantity in added:
            yield text[done : element.start] + tree.start_tag(element, {"quantity": quantity})
            yield from _string(tree, element, (*key[:-1], quantity))
            yield text[element.closed : element.end] + indentation(text, element.start)
            done = element.start
        yield text[done : element.opened]
        yield from _string(tree, element, key)
        done = element.closed
    yield text[done:]


def _strings(tree: Tree, target: str) -> Iterator[tuple[Key, Element, list[str]]]:
    """Each with the quantities that are to be made from it."""
    for resource in tree.root("resources", "a file of Android resources").children:
        attributes = tree.attributes(resource)
        if attributes.get("translatable", "").lower() == "false":
            continue
        key: Key = tuple(intern(attributes[name]) for name in ("name", "product") if name in attributes)
        items = resource.all("item")
        if resource.name == "string" or (resource.name == "item" and attributes.get("type") == "string"):
            yield key, resource, []
        elif resource.name == "string-array":
            for index, item in enumerate(items):
                yield (*key, index), item, []
        elif resource.name == "plurals":
            quantities = [tree.attributes(item).get("quantity", "") for item in items]
            missing = messages.missing_categories(target, quantities)
            for quantity, item in zip(quantities, items, strict=True):
                yield ("plurals", *key, quantity), item, missing if quantity == "other" else []
                missing = [] if quantity == "other" else missing


def _string(tree: Tree, element: Element, key: Key) -> Parts:
    attributes = tree.attributes(element)
    if _REFERENCE.fullmatch(tree.inner(element)) or attributes.get("translatable") == "false":
        yield tree.inner(element)
        return
    data = tree.cdata(element)
    start, end = data or (element.opened, element.closed)
    if data:
        marked = Marked.of(tree.text[start:end])
        marked = marked.shrink((*found.span(), " ") for found in regex.finditer(r"[\r\n]\s*+", marked.text))
    else:
        marked = tree.content(element, _role)
    is_printf = attributes.get("formatted") != "false" and messages.has_arguments(tree.inner(element))
    syntax = messages.syntax(is_printf, _ESCAPES | (markup.CDATA_ESCAPES if data else markup.ESCAPES))
    unescaped = _UNESCAPED_IN_CDATA if data else _UNESCAPED
    marked = _unescaped(messages.mark(marked, is_printf))
    before, after, inner = tree.text[element.opened : start], tree.text[end : element.closed], tree.inner(element)
    is_in_array = len(key) > 1 and isinstance(key[-1], int)
    # Such an array holds what a list of choices stores, and its twin what the list shows.
    is_value = is_in_array and (str(key[0]).lower().endswith(("values", "keys", "codes")) or selection.is_token(inner))
    stays = selection.IDENTIFIER * (is_value and " " not in inner)
    yield Entry(
        marked, syntax, key, lambda text: before + unescaped.sub(r"\\\g<0>", text) + after, inner, inner, stays=stays
    )


def _name(tree: Tree, element: Element, index: int) -> Key:
    attributes = tree.attributes(element)
    key = tuple(attributes[name] for name in ("name", "product", "quantity") if name in attributes)
    return ("plurals", *key) if element.name == "plurals" else key or (index,)


def _role(element: Element) -> str | None:
    return SPAN if element.name == "g" else messages.BREAK if element.name == "br" else None


def _unescaped(marked: Marked) -> Marked:
    """A bare double quote is not shown: it only keeps the white space that follows."""
    parts, done = [], 0
    tags = regex.finditer(r"<[a-zA-Z][^<>]{0,500}+>", marked.text)  # HTML that is escaped, or in CDATA
    inside = {at for tag in tags for at in range(*tag.span())}
    for found in _ESCAPE.finditer(marked.text):
        if found.start() in inside:
            continue
        meaning = chr(int(found["code"], 16)) if found["code"] else _MEANINGS.get(found["other"], found["other"])
        if meaning and "\ud800" <= meaning <= "\udfff":
            meaning = SPAN
        written = "'" if meaning == "'" else str(marked[found.start() : found.end()])
        parts += [marked[done : found.start()], Marked(meaning or POINT, [written])]
        done = found.end()
    return Marked.join([*parts, marked[done:]]) if parts else marked


_MEMBERS = partial(markup.members, name=_name, parents=("resources", "plurals", "string-array"))
FORMAT = Format(read, (), "application/xml", "resources", "keys", markup.declared, has_messages=True, members=_MEMBERS)
