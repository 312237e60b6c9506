"""The syntax that frameworks put inside a message, whichever format holds it: arguments, forms and wiki markup."""

from collections.abc import Iterator

import regex

from seqserve.formats import messages
from seqserve.text.marked import CLOSE, OPEN, SPAN, Marked
from seqserve.text.splitting import choices

_INTERVAL = r"\{[\d, ]{1,40}\} ?|[][]-?(?:\d{1,9}|Inf|\*), ?\+?(?:\d{1,9}|Inf|\*)[][] ?"  # Symfony's and Laravel's
_SYNTAX = regex.compile(
    rf"(?P<open>\[\[[^\[\]|\n]{{1,200}}+\||\[(?:\$\d|https?://[^\s\[\]]{{1,500}}+|\{{\{{[^\n\[\]]{{1,200}}?\}}\}}) )"
    r"(?=[^\[\]\n]{1,500}+(?P<close>\]\]?)(?!\())"
    r"|(?:\{\{[^{}]{0,300}+\}\}|\{(?![\d, ]++\} )[^{}]{0,300}+\}|<[^<>]{0,300}+>|`[^`]{0,300}+`"
    r"|\[\[[^\[\]]{0,200}+\]\])(*SKIP)(*FAIL)"
    rf"|(?P<form>\|++ ?(?:{_INTERVAL})?|\A(?:{_INTERVAL})(?=[^|]*+\|))|{choices.WIKI_ARGUMENT}|%L(?:\d\d?|n)"
)
_WIKI_EMPHASIS = regex.compile(r"(?<![\w'])('{2,5}+)(?:[^'\n]|'(?!')){1,500}+(\1)(?![\w'])")


def mark(marked: Marked, target: str) -> Marked:
    """With its syntax shrunk, and with each plural category that the target needs."""
    if "{" in marked.text:
        marked = _with_categories(marked, target, choices.MAX_DEPTH)
    found = sorted(mark for start, end in choices.outside(marked.text) for mark in _marks(marked.text, start, end))
    marked = marked.shrink(found)
    pairs = _WIKI_EMPHASIS.finditer(marked.text)
    return marked.shrink(end for pair in pairs for end in ((*pair.span(1), OPEN), (*pair.span(2), CLOSE)))


def _marks(text: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    for found in _SYNTAX.finditer(text, start, end):
        if found["open"]:
            yield from ((*found.span(), OPEN), (*found.span("close"), CLOSE))
        else:
            yield *found.span(), messages.BREAK if found["form"] else SPAN


def _with_categories(marked: Marked, target: str, depth: int) -> Marked:
    """ICU's missing branches are copies of `other`. One that grew itself is not copied, or copies would multiply."""
    parts, done = [], 0
    for start, end in choices.find(marked.text) if depth else ():
        parts += [marked[done:start], *_completed(marked[start:end], target, depth)]
        done = end
    return Marked.join([*parts, marked[done:]]) if parts else marked


def _completed(message: Marked, target: str, depth: int) -> Iterator[Marked]:
    header, ranges = choices.HEADER.match(message.text), list(choices.branch_ranges(message.text))
    assert header
    keywords = [regex.findall(r"(\w*)\s*\{\Z", message.text[max(start - 40, 0) : start])[:1] for start, _ in ranges]
    present = [keyword for found in keywords for keyword in found]
    missing = []
    if header["icu"] in ("plural", "selectordinal"):
        is_ordinal = header["icu"] == "selectordinal"
        missing = messages.missing_categories(target, present, is_ordinal)
        if "=1" in message.text and not is_ordinal and messages.is_one_only_for_1(target):
            missing = [category for category in missing if category != "one"]
    done = 0
    for keyword, (start, end) in zip(keywords, ranges, strict=True):
        branch = _with_categories(message[start:end], target, depth - 1)
        if keyword == ["other"] and len(branch.text) == end - start:
            at = message.text.rindex("other", 0, start)
            yield message[done:at]
            for category in missing:
                yield from (Marked.of(category), message[at + len("other") : end + 1], Marked.of(" "))
            done, missing = at, []
        yield from (message[done:start], branch)
        done = end
    yield message[done:]
