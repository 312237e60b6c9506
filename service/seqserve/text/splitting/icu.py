"""ICU's plural and select messages, whose branches are prose and whose keywords are not."""

from collections.abc import Iterator

import regex

from seqserve.text.marked import MESSAGE, SPAN, Marked

_HEADER = regex.compile(r"\{\s{0,80}+[\w.-]{1,80}+\s{0,80}+,\s{0,80}+(plural|selectordinal|select)\s{0,80}+,")
_BRACE = regex.compile(r"'\{'|'\}'|[{}]")
_NUMBER = regex.compile(r"\{[^{}]{0,200}+\}(*SKIP)(*FAIL)|(?<!')#")
_MAX_INLINE_MESSAGE_CHARS = 1000
MAX_DEPTH = 8


def blocks(marked: Marked) -> Iterator[tuple[Marked, bool]]:
    """The text in parts, each with whether it is a message to take apart. A short one stays, as a span."""
    done, short = 0, []
    for start, end in _messages(marked.text):
        # A span is parsed again from its written form, so that form must equal the marked text.
        if end - start <= _MAX_INLINE_MESSAGE_CHARS and str(marked[start:end]) == marked.text[start:end]:
            short.append((start - done, end - done, MESSAGE))
        else:
            yield from ((marked[done:start].shrink(short), False), (marked[start:end], True))
            done, short = end, []
    yield marked[done:].shrink(short), False


def branches(message: Marked) -> Iterator[str | Marked]:
    """A message as its syntax, to keep, and its branches."""
    depth = done = 0
    for brace in _BRACE.finditer(message.text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if (brace[0], depth) == ("{", 2):
            yield str(message[done : brace.end()])
            done = brace.end()
        elif (brace[0], depth) == ("}", 1):
            branch = message[done : brace.start()]
            yield _with_numbers(branch)
            done = brace.start()
    yield str(message[done:])


def _with_numbers(branch: Marked) -> Marked:
    """With each # as a span, except in a message inside it."""
    edges = [0, *(edge for span in _messages(branch.text) for edge in span), len(branch.text)]
    found = (_NUMBER.finditer(branch.text, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True))
    return branch.shrink((*number.span(), SPAN) for numbers in found for number in numbers)


def _messages(text: str) -> Iterator[tuple[int, int]]:
    """The ranges of the outermost messages. The search ends at a message that is never closed."""
    done = 0
    while header := _HEADER.search(text, done):
        depth = 0
        for brace in _BRACE.finditer(text, header.start()):
            if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
                yield header.start(), (done := brace.end())
                break
        else:
            return
