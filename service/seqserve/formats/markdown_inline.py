"""The marks inside a Markdown paragraph, by CommonMark's rules. markdown-it's own tokens do not say where they were."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from html import unescape

import regex
from markdown_it.common.utils import normalizeReference

from seqserve.formats import markdown_blocks
from seqserve.formats.base import MAX_MARKS, limit
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN, Marked
from seqserve.text.units import Syntax

_TOKEN = regex.compile(
    r"(?P<escape>\\[!-/:-@\[-`{-~])|(?P<ticks>`++)|(?P<entity>&#?\w{1,32};)|(?P<note>\[\^[^\]\s]{1,99}+\])"
    r"|(?P<span>\$\$[^$]{1,2000}+\$\$|\$(?!\s)[^$]{1,500}+(?<![\s\\])\$(?!\d)|\[\[[^\[\]]{1,200}+\]\]"
    r"|\{[{%][^{}]{0,1000}+[%}]?\}|<[a-zA-Z][\w+.-]{0,63}+[:@][^\s<>]{1,2000}+>"
    r"|(?<![\w(\[<\"'=])https?://[^\s<>\[\]`]{1,2000}(?<![.,;:!?*_~)])"
    r"|<(?P<code>code|kbd|samp|var)\b[^<>]{0,200}+>[^<]{0,500}+</(?P=code)>)"
    r"|(?P<remark><!--(?:[^-]|-(?!->)){0,500}+-->)|(?P<tag></?(?P<name>[a-zA-Z][\w.-]{0,40}+)"
    r"(?:\s(?:[^<>{]|(?P<braces>\{(?:[^{}]{1,500}+|(?&braces)){0,20}+\})){0,2000}+)?/?>)"
    # A key, an icon or a component.
    r"|(?P<span>\+\+[a-z][\w+-]{0,60}\+\+|(?<!\w):[a-z][\w-]{1,60}+(?::(?:\{[^{}]{0,200}+\})?|\{[^{}]{0,500}+\}))"
    r"|(?P<opening>!?\[)|(?P<closing>\])|(?P<run>\*++|_++|~~++)"
)
_TITLE = r"""(?:"[^"]{0,999}+"|'[^']{0,999}+'|\([^()]{0,999}+\))"""
# Brackets nest eight deep, or each of many links that never close would be read to the paragraph's end.
_NESTED = r"\((?:[^\s()]++|" * 7 + r"\([^\s()]*+\)" + r")*+\)" * 7
_ADDRESS = rf"(?:<[^<>]*+>|(?:\{{\{{[^{{}}]{{0,200}}+\}}\}}|[^\s()\\{{]++|\\.|\{{|{_NESTED}){{0,50}}+)"
_AFTER_LINK = regex.compile(
    rf"(?:\( *+{_ADDRESS}(?: ++{_TITLE})? *+\)|\[(?P<label>[^\[\]]{{0,200}}+)\])"
    rf"(?:\{{(?:[ :.#]|\w++=)[^{{}}]{{0,200}}+\}})?"
)
_PUNCTUATION = regex.compile(r"[\p{P}\p{S}]")
_WORDS = regex.compile(
    r"(?:`[^`]*+`|[^`\[\]\\])*?(?<!\S)\p{L}{2,}+[,.]?(?!\S)[^\[\]\\]*+"
)  # and not only code or a version
_MAY_HAVE_MARKUP = regex.compile(r"[`*_~<\[]")
_MAX_PARSED_CHARS = 20_000
_VOID = {"br": "\u2029", "img": SPAN, "input": SPAN, "wbr": POINT}

_Mark = tuple[int, int, str, str]  # a range, its character, and what is written for it if not the source


class _Markdown(Syntax):
    def write(self, text: str, source: Marked) -> Sequence[str]:
        """A character that could begin markup is escaped, unless the source has it bare."""
        bare = {character for character, own in zip(source.text, source.written, strict=True) if character == own}
        return ["\\" + each if each in "\\`*_[]<|" and each not in bare else each for each in text]

    def markup(self, written: str) -> Iterator[str]:
        """Code, links and emphasis, as markdown-it reads them."""
        is_worth_parsing = len(written) < _MAX_PARSED_CHARS and _MAY_HAVE_MARKUP.search(written)
        pending = markdown_blocks.parser().parseInline(written) if is_worth_parsing else []
        while pending:
            pending += (token := pending.pop()).children or []
            if token.type not in ("inline", "text", "text_special", "softbreak", "html_inline"):
                code = " ".join(token.content.split()) * (token.type == "code_inline")
                yield f"{token.type}{code}{token.attrs.get('href', '')}{token.attrs.get('src', '')}"


SYNTAX = _Markdown()


def mark(source: Marked, labels: Collection[str]) -> Marked:
    parts, done = [], 0
    for start, end, character, written in sorted(_marks(source.text, labels)):
        if start >= done:  # otherwise it is inside a link that is kept whole
            parts += [source[done:start], Marked(character, [written or str(source[start:end])])]
            done = end
    return Marked.join([*parts, source[done:]]) if parts else source


def _marks(text: str, labels: Collection[str]) -> Iterator[_Mark]:
    ticks = defaultdict(list)  # where the runs of each length end
    for run in regex.finditer("`+", text):
        ticks[len(run[0])].append(run.end())
    brackets: list[tuple[int, int]] = []
    runs: list[tuple[int, int]] = []  # those that may begin emphasis
    done = count = 0
    while token := _TOKEN.search(text, done):
        limit(count := count + 1, MAX_MARKS, "marks in one paragraph")
        start, done = token.span()
        if token["ticks"]:
            ends = ticks[done - start]
            if (at := bisect_right(ends, done)) < len(ends):
                yield start, (done := ends[at]), SPAN, ""
        elif token["opening"]:
            brackets.append((start, done))
        elif token["closing"]:
            if brackets and (link := _link(text, brackets.pop(), start, labels)):
                while runs and runs[-1][0] > link[0][0]:
                    runs.pop()
                yield from link
                done = link[-1][1]
        elif token["run"]:
            yield from _emphasis(text, start, done, runs, brackets[-1][0] if brackets else -1)
        else:
            yield start, done, _character(token), ""


def _character(token: "regex.Match[str]") -> str:
    if token["escape"] or token["entity"]:
        meaning = token[0][1] if token["escape"] else unescape(token[0])
        return Marked.of(meaning).text if len(meaning) == 1 else SPAN
    if token["tag"]:
        tag = CLOSE if token[0].startswith("</") else SPAN if token[0].endswith("/>") else OPEN
        return _VOID.get(token["name"].lower(), tag)
    return SPAN if token["span"] else POINT


def _link(text: str, opening: tuple[int, int], closing: int, labels: Collection[str]) -> list[_Mark]:
    """Its two ends, if the brackets are a link's. One whose text is also its label gets that label written out."""
    after = _AFTER_LINK.match(text, closing + 1)
    if after and after["label"] != "":
        return [(*opening, OPEN, ""), (closing, after.end(), CLOSE, "")]
    label = text[opening[1] : closing] if closing - opening[1] < 200 else ""
    if not after and normalizeReference(label) not in labels:
        return []
    if not _WORDS.fullmatch(label):
        return [(opening[0], after.end() if after else closing + 1, SPAN, "")]
    return [(*opening, OPEN, ""), (closing, after.end() if after else closing + 1, CLOSE, f"][{label}]")]


def _emphasis(text: str, start: int, end: int, runs: list[tuple[int, int]], floor: int) -> Iterator[_Mark]:
    before, after = text[start - 1 : start] or " ", text[end : end + 1] or " "
    opens, closes = _flanks(after, before), _flanks(before, after)
    if text[start] == "_" and opens and closes:
        opens, closes = bool(_PUNCTUATION.match(before)), bool(_PUNCTUATION.match(after))
    while closes and start < end:
        near = range(len(runs) - 1, max(-1, len(runs) - 9), -1)
        at = next((at for at in near if text[runs[at][0]] == text[start] and runs[at][0] > floor), None)
        if at is None:
            break
        first, last = runs[at]
        size = min(last - first, end - start)
        yield last - size, last, OPEN, ""
        yield start, start + size, CLOSE, ""
        runs[at:] = [(first, last - size)] if last - size > first else []
        start += size
    if opens and start < end:
        runs.append((start, end))


def _flanks(inside: str, outside: str) -> bool:
    return not inside.isspace() and (
        not _PUNCTUATION.match(inside) or outside.isspace() or bool(_PUNCTUATION.match(outside))
    )
