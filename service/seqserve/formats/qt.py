"""Qt Linguist's .ts files. A message without a translation gets one, marked unfinished."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

from seqserve.errors import InvalidRequest
from seqserve.formats import markup, messages
from seqserve.formats.base import Entry, Format, Key, Options, Parts, indentation
from seqserve.formats.markup import Element, Tree
from seqserve.text import languages
from seqserve.text.marked import SPAN

# Where Qt's number of plural forms is not CLDR's for whole numbers.
_FORM_COUNTS = {"cy": 5, "fa": 1, "fil": 2, "ga": 3, "he": 2, "hu": 1, "mk": 3, "mt": 4, "om": 1, "tr": 1}
_RETIRED = ("vanished", "obsolete")


def read(text: str, options: Options) -> Parts:
    if not text.lstrip().startswith("<"):
        raise InvalidRequest("The input is not a translation file of Qt; TypeScript is not supported, but JSON is.")
    tree = yield from markup.parse(text)
    root = tree.root("TS", "a translation file of Qt")
    earlier = yield from _earlier(options)
    language = tree.attributes(root).get("language", "")
    is_foreign = bool(language) and not messages.is_same_language(options.target, language)
    source = tree.attributes(root).get("sourcelanguage") or (options.source or "auto").replace("auto", "en")
    is_keyed = is_foreign and messages.is_same_language(source, language)  # its translations are the texts to translate
    changes: dict[str, str | None] = (
        {"language": messages.tag(options.target, "_")} if is_foreign or not language else {}
    )
    yield text[: root.start] + tree.start_tag(root, changes)
    done, replaced, unlabelled = root.opened, 0, 0
    for key, message in _messages(tree):
        target, old = message.first("translation"), earlier.pop(key, None)
        forms = [form for form in _forms(target) if tree.inner(form).strip()]
        if not old and target and tree.attributes(target).get("type") in _RETIRED:
            continue
        if not old and target and forms and not is_foreign:
            old = tree.outer(target), [tree.inner(form) for form in _forms(target)]
            unlabelled += not language
        replaced += bool(forms and not old and not is_keyed)
        sources = forms if is_keyed and forms else message.all("source")
        entries = list(_entries(tree, key, message, sources, options.target))
        last = list(message.children)[-1]
        yield text[done : target.start] if target else text[done : last.end] + indentation(text, last.start)
        done = (target or last).end
        held = old[1] if old else []
        yield from (replace(entry, held=own) for entry, own in zip(entries, held, strict=False) if own.strip())
        if old and all(map(str.strip, held)):
            yield old[0]
        else:
            yield from _translation(entries, held, _is_plural(tree, message), indentation(text, last.start))
    yield text[done:]
    options.dropped += (own for _, held in earlier.values() for own in held)
    if replaced:
        options.warnings.append(f"The file's translations were in another language, so {replaced} were replaced.")
    options.warnings += messages.unlabelled(unlabelled, "language")


def _earlier(options: Options) -> Generator[str, None, dict[Key, tuple[str, list[str]]]]:
    """Each <translation> of the existing file that has a text, with its forms."""
    if not options.earlier:
        return {}
    old = yield from markup.parse(options.earlier)
    language = old.attributes(old.root("TS", "a translation file of Qt")).get("language")
    if language and not messages.is_same_language(options.target, language):
        raise InvalidRequest("The existing translation names another language than the target.")
    found = {}
    for key, message in _messages(old):
        target = message.first("translation")
        if target and any(map(str.strip, held := [old.inner(form) for form in _forms(target)])):
            found[key] = old.outer(target), held
        yield ""
    return found


def _messages(tree: Tree) -> Iterator[tuple[Key, Element]]:
    for context in tree.root("TS", "a translation file of Qt").all("context"):
        name = _text(tree, context, "name")
        yield from (((name, *_key(tree, each)), each) for each in context.all("message") if each.first("source"))


def _key(tree: Tree, message: Element) -> Key:
    parts = (tree.attributes(message).get("id"), _text(tree, message, "source"), _text(tree, message, "comment"))
    return tuple(filter(None, parts))


def _text(tree: Tree, parent: Element, name: str) -> str:
    return markup.prose(tree.inner(child), keeps_lines=True).text if (child := parent.first(name)) else ""


def _forms(translation: Element | None) -> list[Element]:
    return (translation.all("numerusform") or [translation]) if translation else []


def _is_plural(tree: Tree, message: Element) -> bool:
    return tree.attributes(message).get("numerus") == "yes"


def _entries(tree: Tree, key: Key, message: Element, sources: list[Element], target: str) -> Iterator[Entry]:
    """One for each plural form. The first is made from the first source, unless it is the only one."""
    count, is_plural = 1, _is_plural(tree, message)
    if is_plural:
        count = (
            _FORM_COUNTS.get(languages.parse(messages.tag(target)).language)
            or len(messages.missing_categories(target, ()))
            or 2
        )
    for index in range(count):
        source = sources[0 if count > 1 and not index else -1]
        marked = messages.mark(tree.content(source, lambda element: SPAN, keeps_lines=True))
        yield Entry(marked, markup.SYNTAX, (*key, index) if is_plural else key)


def _translation(entries: list[Entry], held: list[str], is_plural: bool, margin: str) -> Parts:
    yield '<translation type="unfinished">'
    for entry, own in zip(entries, [*held, *[""] * len(entries)], strict=False):
        yield f"{margin}{'    ' * bool(margin)}<numerusform>" * is_plural
        yield own if own.strip() else entry
        yield "</numerusform>" * is_plural
    yield margin * is_plural + "</translation>"


def _name(tree: Tree, element: Element, index: int) -> Key | None:
    if element.name == "context":
        return element.name, _text(tree, element, "name")
    if element.name == "message":
        return _key(tree, element)
    return (element.name,) if element.name == "translatorcomment" else None


FORMAT = Format(
    read,
    (".ts",),
    "application/xml",
    "TS",
    "merges",
    markup.declared,
    has_messages=True,
    outline=markup.outline,
    members=partial(markup.members, name=_name, parents=("TS", "context", "message")),
)
