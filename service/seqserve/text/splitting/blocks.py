"""A long text in windows, so that no single step of splitting it takes long, and without its code."""

from collections.abc import Callable, Iterator

import regex

from seqserve.text.marked import LINE_BREAKS, Marked

WINDOW_CHARS = 8000  # characters

# After any indentation, quotation marks and bullet.
_FENCE = regex.compile(r"(?m)^[ \t>]*+(?:(?:[-*+]|\d{1,3}[.)])[ \t]++)?(`{3,}+|~{3,}+)([^\n]*+)")
_SCRIPT = regex.compile(r"(?a)<((?i:script|style))(?:\s[^<>]{0,2000}+)?>")
_SCRIPT_ENDS = {name: regex.compile(rf"(?i)</{name}\s{{0,9}}>") for name in ("script", "style")}
_LINE_END = regex.compile(rf"(?r)[{LINE_BREAKS}]")
_WORD_END = regex.compile(r"(?r)[\s。！？]")


def without_code(marked: Marked) -> Iterator[str | Marked]:
    """Fenced code and a page's scripts and styles as strings, between the rest. What is never closed is ignored."""
    for part in _without_fences(marked):
        yield from _without_scripts(part) if isinstance(part, Marked) and "</" in part.text else [part]


def _without_scripts(marked: Marked) -> Iterator[str | Marked]:
    done, unclosed = 0, set()
    for tag in _SCRIPT.finditer(marked.text):
        if tag.start() < done or (name := tag[1].lower()) in unclosed:
            continue
        if end := _SCRIPT_ENDS[name].search(marked.text, tag.end()):
            yield from (marked[done : tag.start()], str(marked[tag.start() : end.end()]))
            done = end.end()
        else:
            unclosed.add(name)
    yield marked[done:] if done else marked


def _without_fences(marked: Marked) -> Iterator[str | Marked]:
    done, opening = 0, None
    for fence in _FENCE.finditer(marked.text) if "```" in marked.text or "~~~" in marked.text else ():
        if opening is None:
            opening = fence if "`" not in fence[2] else None
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            yield from (marked[done : opening.start()], str(marked[opening.start() : fence.end(1)]))
            done, opening = fence.end(1), None
    yield marked[done:] if done else marked


def windows(marked: Marked, span_end: Callable[[str, int, int], int]) -> Iterator[Marked]:
    """`span_end(text, start, at)` is the end of a protected span that `at` is inside, or else `at`."""
    text, start = marked.text, 0
    while len(text) - start > WINDOW_CHARS:
        limits = start + WINDOW_CHARS // 2, start + WINDOW_CHARS
        if line := _LINE_END.search(text, *limits):
            end = line.end() + text.startswith("\r\n", line.end() - 1)
        else:
            word = _WORD_END.search(text, *limits)
            end = span_end(text, start, word.end() if word else limits[1])
        yield marked[start:end]
        start = end
    yield marked[start:] if start else marked
