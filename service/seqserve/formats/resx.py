""".NET's resources. The value of each string is translated, and nothing that the designer or a converter reads."""

from collections.abc import Generator
from sys import intern

import regex

from seqserve.formats import markup, messages, selection
from seqserve.formats.base import Entry, Format, Key, Member, Options, Parts
from seqserve.formats.markup import Element, Tree
from seqserve.text.marked import SPAN, Marked

# A form's properties that are strings, and are not shown.
_PROPERTY = regex.compile(r".+\.(?:AccessibleRole|Filter|Format|ImageKey|Mask|Name|Tag|Url)")
_LOCKED = regex.compile(r'\{Locked(?:="(?P<words>[^{}]{1,500})")?\}')  # Microsoft's mark, in a comment
_TYPED = regex.compile(r"""\s(?:mime)?type\s*=\s*["'](?!System\.String\b)""")
_IS_LOCKED = "Its comment locks it."


def read(text: str, options: Options) -> Parts:
    tree = yield from markup.parse(text)
    done = 0
    for data in tree.root("root", "a .resx file").all("data"):
        attributes, value = tree.attributes(data), data.first("value")
        name, is_string = (
            attributes.get("name", ""),
            attributes.get("type", "System.String").partition(",")[0] == "System.String",
        )
        if (
            not value
            or value.opened == value.closed
            or not is_string
            or "mimetype" in attributes
            or name.startswith(">>")
        ):
            yield ""
            continue
        written, comment = tree.inner(value), data.first("comment")
        locks = [lock["words"] for lock in _LOCKED.finditer(markup.prose(tree.inner(comment)).text)] if comment else []
        stays = _IS_LOCKED if None in locks else selection.IDENTIFIER * bool(_PROPERTY.fullmatch(name))
        marked = messages.mark(_locked(tree.content(value, lambda element: SPAN, keeps_lines=True), locks))
        yield text[done : value.opened]
        yield Entry(marked, markup.SYNTAX, (intern(name),), unchanged=written, verbatim=written, stays=stays)
        done = value.closed
    yield text[done:]


def _locked(marked: Marked, locks: list[str | None]) -> Marked:
    for words in [words for lock in locks if lock for words in lock.split('","')][:20]:
        marked = marked.shrink(
            (*found.span(), SPAN) for found in regex.finditer(regex.escape(words or SPAN), marked.text)
        )
    return marked


def _name(tree: Tree, element: Element, index: int) -> Key | None:
    if element.name == "comment":
        return (element.name,)
    return (tree.attributes(element).get("name", ""),) if element.name == "data" else None


def _members(text: str, options: Options) -> Generator[str, None, Member]:
    """A translator's comment, or a control's size for its longer text, takes the place of the source's."""
    top = yield from markup.members(text, options, _name, ("root", "data"))
    for data in top.children[0].children:
        is_typed = bool(_TYPED.search(text, data.start, data.inside[0] if data.inside else data.start))
        for child in data.children:
            child.kind = "setting" if is_typed or child.name == ("comment",) else child.kind
    return top


FORMAT = Format(
    read,
    (".resx", ".resw"),
    "application/xml",
    existing="keys",
    declared=markup.declared,
    has_messages=True,
    members=_members,
)
