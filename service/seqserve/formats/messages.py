"""What the message catalogues of programs have in common: placeholders, wrapped lines and plural forms."""

from collections.abc import Collection, Mapping
from functools import cache, lru_cache

import regex
from babel import Locale, UnknownLocaleError

from seqserve.formats.base import MAX_UNIT_CHARS, Escaping, limit
from seqserve.text import languages
from seqserve.text.marked import SPAN, Marked
from seqserve.text.units import PLAIN, Syntax

BREAK = "\u2029"  # stands for markup that ends a sentence, whatever `split` says
CATEGORIES = ("zero", "one", "two", "few", "many", "other")

_SIZE = r"(?:\d{1,9}|\*(?:\d{1,9}\$)?)"
_PRINTF = (
    rf"%(?:\d{{1,9}}\$|\(\w{{1,99}}\))?[-+#0',]{{0,5}}{_SIZE}?(?:\.{_SIZE}?)?"
    r"(?:(?:hh?|ll?|[Lqjzt])?[a-zA-Z@]|<PRI\w{1,20}>)"
)
NAMED = r"(?:%[A-Za-z_]\w{1,60}+%){1,9}(?![%\w])"  # Symfony's %count%, which is not printf's %c
_DIRECTIVE = regex.compile(rf"(?P<named>{NAMED})|%%|%#@\w{{1,99}}@|{_PRINTF}")
_BLOCK_TAGS = "br|p|div|li|ul|ol|dl|dt|dd|h[1-6]|hr|table|tr|td|th|blockquote"
_MARKS = regex.compile(
    rf"(?P<tag>(?i:</?(?:{_BLOCK_TAGS})(?:[\s/][^<>]{{0,300}}+)?>))"
    r"|(?P<wrap>(?<=[\p{L},])[ \t]{0,9}+\r?\n[ \t]{0,80}+(?=\p{Ll})(?<=[^\n]{40}\n[ \t]{0,80}))"
    r"|<(?P<code>code|kbd|samp|var|tt|nowiki)\b[^<>]{0,200}+>[^<]{0,500}+</(?P=code)>"
    r"|\$t\([^()]{1,200}+\)|@(?:\.\w{1,20})?:[\w.-]{0,200}\w"  # i18next's and Vue's references to other messages
    r"|(?<![\d%])%[-_^]?[aAbBCDFHIjklLmMNPRSTUVwWyYzZ](?![\w%])"  # strftime's that are not also printf's
)


def mark(marked: Marked, is_printf: bool = False) -> Marked:
    """Shrink what a message has besides the placeholders that any text may have."""
    limit(len(marked.text), MAX_UNIT_CHARS, "characters in one string")
    if is_printf:
        marked = marked.shrink((*found.span(), SPAN) for found in _DIRECTIVE.finditer(marked.text))
    marks = _MARKS.finditer(marked.text)
    return marked.shrink((*found.span(), BREAK if found["tag"] else " " if found["wrap"] else SPAN) for found in marks)


def has_arguments(text: str) -> bool:
    """For formats that do not say which strings are given to printf."""
    directives = (found for found in _DIRECTIVE.finditer(text[:5000]) if not found["named"])
    return any(not text[: found.start()][-1:].isdigit() for found in directives)


def syntax(is_printf: bool, escapes: Mapping[str, str] | None = None) -> Syntax:
    """A message's escapes. In a printf string, a % that the model writes is doubled."""
    escapes = {**(escapes or {}), **({"%": "%%"} if is_printf else {})}
    return _escaping(tuple(escapes.items())) if escapes else PLAIN


@cache
def _escaping(escapes: tuple[tuple[str, str], ...]) -> Syntax:
    return Escaping(dict(escapes))


def tag(code: str, separator: str = "-") -> str:
    """A language's code as files have it. It has only letters, digits and the separator, whatever `code` has."""
    subtags = regex.findall(r"[a-zA-Z0-9]+", code[:40])
    if len(subtags) == 2 and len(subtags[0]) == 3 and len(subtags[1]) == 4:  # a model's own, such as deu_Latn
        subtags = languages.parse("-".join(subtags)).tag.split("-")
    cased = (each.title() if len(each) == 4 else each.upper() if len(each) == 2 else each for each in subtags[1:])
    return separator.join([*map(str.lower, subtags[:1]), *cased])


def unlabelled(count: int, setting: str) -> list[str]:
    """The warning for a bilingual file whose translations were kept, though it does not name their language."""
    kept = f"The file does not say the language of its translations, so {count} were kept as the target language's"
    return [f"{kept}; if they are in another, state its {setting} to have them replaced."] * bool(count)


def is_same_language(one: str, other: str) -> bool:
    return languages.closest(tag(one), [tag(other.partition("@")[0])]) is not None


@lru_cache(maxsize=256)
def locale(code: str) -> Locale | None:
    for name in (tag(code, "_"), languages.parse(tag(code)).language):
        try:
            return Locale.parse(name)
        except (UnknownLocaleError, ValueError):
            continue
    return None


def missing_categories(target: str, present: Collection[str], is_ordinal: bool = False) -> list[str]:
    """The plural categories that a message lacks for everyday whole numbers, in CLDR's order."""
    return [category for category in _categories(target, is_ordinal) if category not in present]


@lru_cache(maxsize=256)
def is_one_only_for_1(target: str) -> bool:
    """Whether a branch for exactly 1 does for the category `one`. Russian also uses that for 21."""
    known = locale(target)
    return not known or "one" not in map(known.plural_form, range(2, 102))


@lru_cache(maxsize=256)
def _categories(target: str, is_ordinal: bool) -> list[str]:
    if not target or not (known := locale(target)):
        return []
    used = set(map(known.ordinal_form if is_ordinal else known.plural_form, range(1001)))
    return [category for category in CATEGORIES if category in used]
