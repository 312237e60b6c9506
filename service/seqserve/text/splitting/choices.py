"""Messages that choose among branches, of which the branches are prose and the keywords are not.

There are three dialects: ICU's `{n, plural, one {a} other {b}}`, MediaWiki's `{{PLURAL:$1|a|b}}` and Java's
`{0,choice,1#a|1<b}`.
"""

from collections.abc import Iterator

import regex

from seqserve.text.marked import MESSAGE, SPAN, Marked

HEADER = regex.compile(
    r"\{\s{0,80}+[\w.-]{1,80}+\s{0,80}+,\s{0,80}+(?:(?P<icu>plural|selectordinal|select)|(?P<java>choice))\s{0,80}+,"
    r"|\{\{(?P<wiki>(?i:PLURAL|GENDER)):[^{}|]{0,80}+(?=\|)"
)
WIKI_ARGUMENT = r"\$[1-9](?![.,]?\d)"
MAX_DEPTH = 8

_BRACE = regex.compile(r"'\{'|'\}'|[{}]")
_PIPE = regex.compile(r"[{}]|\[\[|\]\]|\|(?:\d{1,9}=)?")
_LIMIT = regex.compile(r"[{}]|(?:\G|\|)\s{0,9}-?[\d.∞]{1,20}[#<≤]")
_ARGUMENT = regex.compile(rf"\{{[^{{}}]{{0,200}}+\}}(*SKIP)(*FAIL)|(?<!')#|{WIKI_ARGUMENT}")
_MAX_INLINE_MESSAGE_CHARS = 1000


def blocks(marked: Marked) -> Iterator[tuple[Marked, bool]]:
    """The text in parts, each with whether it is a message to take apart. A short one stays, as a span."""
    done, short = 0, []
    for start, end in find(marked.text):
        # A span is parsed again from its written form, so that form must equal the marked text.
        if end - start <= _MAX_INLINE_MESSAGE_CHARS and str(marked[start:end]) == marked.text[start:end]:
            short.append((start - done, end - done, MESSAGE))
        else:
            yield from ((marked[done:start].shrink(short), False), (marked[start:end], True))
            done, short = end, []
    yield marked[done:].shrink(short), False


def branches(message: Marked) -> Iterator[str | Marked]:
    """A message as its syntax, to keep, and its branches."""
    done = 0
    for start, end in branch_ranges(message.text):
        yield from (str(message[done:start]), _with_arguments(message[start:end]))
        done = end
    yield str(message[done:])


def branch_ranges(message: str) -> Iterator[tuple[int, int]]:
    if not (header := HEADER.match(message)):
        return
    depth, start = 0, None
    if header["icu"]:
        for brace in _BRACE.finditer(message, header.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if (brace[0], depth) == ("{", 1):
                start = brace.end()
            elif (brace[0], depth) == ("}", 0) and start:
                yield start, brace.start()
        return
    separators, end = (_PIPE, len(message) - 2) if header["wiki"] else (_LIMIT, len(message) - 1)
    for token in separators.finditer(message, header.end(), end):
        if change := {"{": 1, "[[": 1, "}": -1, "]]": -1}.get(token[0]):
            depth += change
        elif not depth:
            yield from [(start, token.start())] if start else []
            start = token.end()
    yield from [(start, end)] if start else []


def find(text: str) -> Iterator[tuple[int, int]]:
    """The ranges of the outermost messages. The search ends at a message that is never closed."""
    done = 0
    while header := HEADER.search(text, done):
        depth = 0
        for brace in _BRACE.finditer(text, header.start()):
            if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
                yield header.start(), (done := brace.end())
                break
        else:
            return


def outside(text: str) -> Iterator[tuple[int, int]]:
    """The ranges before, between and after the messages."""
    edges = [0, *(edge for span in find(text) for edge in span), len(text)]
    return zip(edges[::2], edges[1::2], strict=True)


def _with_arguments(branch: Marked) -> Marked:
    """With each # and $1 as a span, except in a message inside it."""
    found = (_ARGUMENT.finditer(branch.text, start, end) for start, end in outside(branch.text))
    return branch.shrink((*argument.span(), SPAN) for arguments in found for argument in arguments)
