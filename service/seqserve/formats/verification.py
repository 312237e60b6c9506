"""Checking that a translation changed only prose: unit by unit, and then by reading the whole file back."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from html import unescape

import regex

from seqserve.errors import InvalidRequest, TooLarge
from seqserve.formats import messages
from seqserve.formats.base import Entry, Format, Options
from seqserve.text.splitting import choices
from seqserve.text.units import Unit

_PRINTF = (
    r"(?<![\d%])%(?:(?:\d{1,2}\$|\(\w{1,99}\))?[-+#0]?\d{0,3}(?:\.\d{1,3})?(?:hh?|ll?|z)?[diuxXfegsc@]|L?(?:\d\d?|n))"
)
_MARKUP = (
    r"\x00[^\x00\x01]*+\x01"  # a Word paragraph's own
    r"|(?P<tag></?[A-Za-z\d][\w:.-]{0,60}+)(?=[\s/>])[^<>]{0,2000}+>"
)
_PLACEHOLDER = rf"[$%#]?\{{\{{?[^{{}}\n]{{0,200}}+\}}\}}?|{messages.NAMED}|{_PRINTF}"
_ADDRESS = r"https?://[\w/.%?=&#~+-]{1,2000}(?<=[\w/])"
_SYNTAX = regex.compile(rf"(?a){_MARKUP}|{_PLACEHOLDER}|{_ADDRESS}|[{{}}]")
_MESSAGE_SYNTAX = regex.compile(rf"{_SYNTAX.pattern}|{choices.WIKI_ARGUMENT}|\||'''")
_TARGET = regex.compile(r"""\b(?:href|src|id)=["'][^"']*+""")
_NUMBERED = regex.compile(r"%\d\d?")
_UNNUMBERED = regex.compile(r"%[^$(]*[a-mo-zA-Z@]|\{\}")
_NOT_PROSE = regex.compile(
    rf"{_MARKUP}|\x00|(?<=\])\([^\s()]{{0,2000}}+[^()]{{0,300}}+\)|(?<=\p{{L}}|^)[&_](?=\p{{L}})(?!\w{{1,30}};)"
)
_ARGUMENT = regex.compile(rf"{_PLACEHOLDER}|(?<!\S)#(?!\w)")
_MIN_READINGS, _READING_BUDGET_CHARS = 24, 2_000_000  # for finding the units that break a file


def differs(unit: Unit, translation: str, is_message: bool) -> bool:
    """Whether a model's translation lacks or adds a placeholder, a tag, an address or a form."""
    source = str(unit)
    return source != translation and _syntax(unit, source, is_message) != _syntax(unit, translation, is_message)


def conflicts(unit: Unit, translation: str, is_message: bool) -> bool:
    """The same for a person's translation, which may repeat a placeholder, and have other forms and emphasis."""
    own, found = (
        {token: count if _UNNUMBERED.fullmatch(token) else 1 for token, count in tokens.items() if _is_needed(token)}
        for tokens in (_syntax(unit, text, is_message) for text in (str(unit), translation))
    )
    if choices.HEADER.search(translation) or "|" in found:
        return own.keys() != found.keys()
    # A form for one or for none may spell its number out, or show it where the source does not.
    last = unit.key[-1] if isinstance(unit, Entry) and unit.key else ""
    is_form = last == 0 or str(last).rpartition("_")[2] in ("zero", "one", "two")
    return len(own.items() ^ found.items()) > is_form


def prose(written: str, is_message: bool) -> str:
    """What a reader sees of a unit, with a placeholder token for each argument."""
    text = " ".join(text for text, is_prose in _flattened(written) if is_prose)
    text = _ARGUMENT.sub(" X1 ", _NOT_PROSE.sub("", text))
    text = regex.sub(choices.WIKI_ARGUMENT, " X1 ", text) if is_message else text
    return regex.sub(r"\\[nt]", " ", unescape(text)).replace("\\", "").replace("%%", "%")


def culprits(
    format: Format, options: Options, written: Callable[[set[int]], str], suspects: Sequence[int]
) -> Generator[object, None, list[int] | None]:
    """The units whose translations change the file's outline, or None if it is broken without them.

    `written` gives the file with the given ones translated.
    """
    untranslated = written(set())
    expected = yield from outline(format, untranslated, options)
    if expected is None:
        return None
    readings = min(_MIN_READINGS + _READING_BUDGET_CHARS // max(len(untranslated), 1), 400)
    found: list[int] = []
    groups = [suspects] if suspects else []
    while groups:
        group = groups.pop()
        try:
            if readings > 0 and (yield from _outline(format, written(set(group)), options)) == expected:
                continue
        except InvalidRequest:
            pass
        except TooLarge:  # it has only grown past what we would read
            continue
        finally:
            readings -= 1
        if len(group) == 1 or readings <= 0:
            found += group
        else:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return found


def outline(format: Format, text: str, options: Options) -> Generator[object, None, int | None]:
    """A digest of all but the prose, or None if the file cannot be read."""
    try:
        return (yield from _outline(format, text, options))
    except (InvalidRequest, TooLarge):
        return None


def _outline(format: Format, text: str, options: Options) -> Generator[object, None, int]:
    """The order is left out, since tags move inside a sentence."""
    options, digest = replace(options, target="", earlier=None, warnings=[], dropped=[]), 0
    for item in (format.outline or _keys(format))(text, options):
        digest += hash(item) if item else 0
        yield None
    return digest


def _keys(format: Format) -> Callable[[str, Options], Iterator[object]]:
    return lambda text, options: (isinstance(part, Entry) and part.key for part in format.read(text, options))


def _syntax(unit: Unit, written: str, is_message: bool) -> Counter[str]:
    found, has_numbered = Counter(unit.syntax.markup(written)), _NUMBERED.search(str(unit))
    for text, is_prose in _flattened(written):
        for token in (_MESSAGE_SYNTAX if is_message else _SYNTAX).finditer(text) if is_prose else ():
            name = token["tag"].lower() + "".join(_TARGET.findall(token[0])) if token["tag"] else token[0]
            # Turkish writes 50% as %50, which is an argument only where the source has some.
            if not _NUMBERED.fullmatch(name) or has_numbered:
                found["".join(name.split())] += 1
        if not is_prose:
            found["".join(text.split())] += 1
    return found


def _is_needed(token: str) -> bool:
    """Emphasis and line breaks are a translator's choice, and so is whether a wiki's message asks for a gender."""
    return not regex.fullmatch(
        r"</?(?:b|i|u|em|strong|br|sup|span)|(?:em|strong)_\w+|\x00[S/].*|'''|\{\{(?i:PLURAL|GENDER).*", token
    )


def _flattened(text: str, depth: int = choices.MAX_DEPTH) -> Iterator[tuple[str, bool]]:
    """The header of each message with branches, and all the prose, each with whether it is prose."""
    done = 0
    for start, end in choices.find(text) if depth and "{" in text else ():
        message, header = text[start:end], choices.HEADER.match(text, start)
        yield from ((text[done:start], True), (header[0] if header else "", False))
        for first, last in choices.branch_ranges(message):
            yield from _flattened(message[first:last], depth - 1)
        done = end
    yield text[done:], True
