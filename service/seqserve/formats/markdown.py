"""Markdown: CommonMark with tables, footnotes, admonitions, maths and front matter.

markdown-it finds the blocks. Their text is then looked up in the source's lines, so that all else stays as written.
"""

import json
from collections.abc import Collection, Generator, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import regex
import yaml
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.footnote import footnote_plugin

from seqserve.contracts.cancellation import checkpoint
from seqserve.errors import TooLarge
from seqserve.formats import html, markdown_inline
from seqserve.formats.base import MAX_UNIT_CHARS, NEWLINE, Escaping, Format, Options, Parts, limit
from seqserve.text.marked import Marked
from seqserve.text.units import Unit

_MAX_LINES = 100_000
_MAX_TOKENS = 250_000
_MAX_STEPS_PER_LINE = 30  # some nestings make the parser read the same lines again and again
_LINES_PER_SLICE = 200

_FRONT_MATTER = regex.compile(
    r"(?s)\s*+(---|\+\+\+)[ \t]*+[\r\n]++(?=[\w#\"'\[-]).*?(?<=[\r\n])(?:\1|\.\.\.)[ \t]*+(?![^\r\n])"
)
_TRANSLATED_FIELD = regex.compile(
    r"(?<=[\r\n])(?:title|subtitle|description|summary|excerpt|linkTitle|sidebar_label)[ \t]*+[:=][ \t]*+"
    r"(?P<value>[^\s|>&*!\[{#][^\r\n]{0,5000}?)"
    r"(?:(?<![ \t])[ \t]++#[^\r\n\"']*+)?(?<![ \t])[ \t]*+(?>\r\n?|\n)(?![ \t])"
)
_IN_QUOTES = Escaping({'"': '\\"', "\\": "\\\\"})
# Lines that stay: an alert's marker, a container's fence, a template's or a plug-in's directive.
_DIRECTIVE = regex.compile(r"\[!\w{1,30}\][+-]?|:::.*|\[(?:\[_?)?TOC(?:_?\])?\]|\{[%:{][^{}]*+\}\}?|--8<--.*|===\s.*")
_SCRIPT = regex.compile(
    r"import\s.{1,2000}\sfrom\s+['\"]|import\s+['\"]|export\s+(?:const|default|function)\s", regex.DOTALL
)
_HEADING_ID = regex.compile(r"(?r)\s*+\{[#:.][^{}]{0,200}\}")
_TITLED = regex.compile(r'(?:!!!|\?\?\?\+?)\s++[\w -]*+"(?P<title>[^"]++)"\s*+$')


class _Pause(Exception):
    pass


class _Tokens(list[Token]):
    def append(self, token: Token) -> None:
        limit(len(self), _MAX_TOKENS, "Markdown blocks and cells")
        super().append(token)


def read(text: str, options: Options) -> Parts:
    if front := _FRONT_MATTER.match(text):
        yield from _front_matter(front[0])
        text = text[front.end() :]
    limit(max(text.count("\n"), text.count("\r")), _MAX_LINES, "lines of Markdown")
    lines, starts = NEWLINE.split(text), [0, *(found.end() for found in NEWLINE.finditer(text)), len(text)]
    tokens, labels = yield from _blocks(lines)
    done, quotes, row = 0, 0, [0, 1]
    for before, token in pairwise([Token("", "", 0), *tokens]):
        first, last = row = token.map or row
        quotes += token.nesting * (token.tag == "blockquote")
        if token.type == "html_block" and not quotes:
            start = text.index("<", starts[first])
            yield text[done:start]
            yield from html.read(text[start : starts[last]], options)
            done = starts[last]
        elif token.type == "admonition_open" and (titled := _TITLED.search(lines[first][:2000])):
            yield text[done : starts[first] + titled.start("title")]
            yield Unit(Marked.of(titled["title"]), Escaping({'"': "'"}))
            done = starts[first] + titled.end("title")
        elif token.type == "inline" and before.type != "admonition_title_open" and not _SCRIPT.match(token.content):
            for ranges in _runs(text, starts, first, token.content, done, before.tag in ("th", "td")):
                yield text[done : ranges[0][0]]
                yield _unit(text, ranges, labels)
                done = ranges[-1][1]
    yield text[done:]


def _runs(
    text: str, starts: list[int], first: int, content: str, done: int, is_cell: bool
) -> Iterator[list[tuple[int, int]]]:
    """Where each line of a block's text is in the source. A hard break or a directive divides them."""
    limit(len(content), MAX_UNIT_CHARS, "characters in one paragraph")
    ranges: list[tuple[int, int]] = []
    for number, line in enumerate(content.split("\n"), first):
        words, end = line.strip(), starts[number + 1]
        bounds = max(done, starts[number]), end
        # A row's cells come in order. Other text is at its line's end, and may look like the marks before it.
        pattern = words.replace("|", "\\|") if is_cell else words
        start = text.find(pattern, *bounds) if is_cell else text.rfind(pattern, *bounds)
        is_kept = not words or start < 0 or (not is_cell and _DIRECTIVE.fullmatch(words[:2000]))
        is_broken = line.endswith(("  ", "\\"))
        if not is_kept:
            end = start + len(pattern) - line.endswith("\\")
            identifier = _HEADING_ID.match(text, start + 1, end)
            ranges.append((start, identifier.start() if identifier else end))
        if ranges and (is_kept or is_broken):
            yield ranges
            ranges = []
    if ranges:
        yield ranges


def _unit(text: str, ranges: list[tuple[int, int]], labels: Collection[str]) -> Unit:
    """What stands between two lines, such as a quotation's `>`, is one space."""
    first, last = ranges[0][0], ranges[-1][1]
    breaks = ((before[1] - first, after[0] - first, " ") for before, after in pairwise(ranges))
    return Unit(markdown_inline.mark(Marked.of(text[first:last]).shrink(breaks), labels), markdown_inline.SYNTAX)


def _front_matter(text: str) -> Parts:
    """Only the values that a page shows are translated. They come back quoted, since they may gain a colon."""
    done = 0
    for found in _TRANSLATED_FIELD.finditer(text, 0, 1 << 16):
        try:
            value = yaml.safe_load(found["value"]) if found["value"][0] in "\"'" else found["value"]
        except (yaml.YAMLError, RecursionError):
            continue
        if isinstance(value, str) and value not in ("true", "false", "null") and regex.search(r"\p{L}\p{L}", value):
            yield text[done : found.start("value")] + '"'
            written = [json.dumps(character, ensure_ascii=False)[1:-1] for character in value]
            yield Unit(Marked(Marked.of(value).text, written), _IN_QUOTES)
            yield '"'
            done = found.end("value")
    yield text[done:]


def _blocks(lines: list[str]) -> Generator[str, None, tuple[list[Token], Collection[str]]]:
    """The tokens, and the labels that links may refer to."""
    environment: dict[str, Any] = {"steps": _MAX_STEPS_PER_LINE * len(lines) + 1000, "pause": 0}
    state = StateBlock("\n".join(lines).replace("\0", "\ufffd") + "\n", _parser(), environment, _Tokens())
    while True:
        environment["pause"] = state.line + _LINES_PER_SLICE
        try:
            _parser().block.tokenize(state, state.line, state.lineMax)
        except _Pause:
            yield ""
        else:
            break
    return state.tokens, environment.get("references", {})


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("table").use(admon_plugin).use(footnote_plugin, inline=False)
    anywhere: Any = {"alt": ["paragraph", "reference", "blockquote", "list"]}
    parser.block.ruler.before("table", "count", _count, anywhere)
    parser.block.ruler.before("fence", "maths", _maths, anywhere)
    return parser


def _count(state: StateBlock, line: int, end: int, is_silent: bool) -> bool:
    checkpoint()  # the parser cannot pause inside a list
    state.env["steps"] -= 1
    if state.env["steps"] < 0:
        raise TooLarge("The Markdown's quotations and lists nest past the limit on the work for a line; flatten them.")
    if not is_silent and not state.level and line >= state.env["pause"]:
        raise _Pause
    return False


def _maths(state: StateBlock, line: int, end: int, is_silent: bool) -> bool:
    """From a line that opens with `$$` to the one that closes it, with no blank line between."""

    def content(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    if not state.src.startswith("$$", state.bMarks[line] + state.tShift[line]) or "$$" in content(line)[2:]:
        return False
    for last in range(line + 1, end):
        if state.isEmpty(last):
            break
        if "$$" in content(last):
            state.line = state.line if is_silent else last + 1
            return True
    return False


FORMAT = Format(read, (".md", ".markdown", ".mdx"), "text/markdown")
