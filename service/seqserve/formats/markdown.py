"""Markdown: CommonMark with tables, footnotes, admonitions, maths and front matter.

The text of each block is looked up in the source's lines, so that all else stays as written.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from html import escape
from itertools import pairwise
from urllib.parse import unquote

import regex
import yaml
from markdown_it.token import Token

from seqserve.formats import html, markdown_blocks, markdown_inline
from seqserve.formats.base import MAX_UNIT_CHARS, NEWLINE, Entry, Escaping, Format, Left, Options, Parts, limit
from seqserve.text.marked import Marked
from seqserve.text.units import Unit

_MAX_LINES = 100_000

_FRONT_MATTER = regex.compile(
    r"(?s)\s*+(---|\+\+\+)[ \t]*+[\r\n]++(?=[\w#\"'\[-]).*?(?<=[\r\n])(?:\1|\.\.\.)[ \t]*+(?![^\r\n])"
)
_TRANSLATED_FIELD = regex.compile(
    r"(?<=[\r\n])(?P<name>title|subtitle|description|summary|excerpt|linkTitle|sidebar_label)[ \t]*+[:=][ \t]*+"
    r"(?P<value>[^\s|>&*!\[{#][^\r\n]{0,5000}?)"
    r"(?:(?<![ \t])[ \t]++#[^\r\n\"']*+)?(?<![ \t])[ \t]*+(?>\r\n?|\n)(?![ \t])"
)
_IN_QUOTES = Escaping({'"': '\\"', "\\": "\\\\"})
# Lines that stay: an alert's marker, a container's fence, a slot's name, a template's or a plug-in's directive.
_DIRECTIVE = regex.compile(
    r"\[!\w{1,30}\][+-]?|(?:::|///|\+\+\+|\^\^\^|<<<|@@|--8<--|===\s|!!!|\?\?\?|\.\. ).*|\[(?:\[_?)?TOC(?:_?\])?\]"
    r"|\{[%:{ .#][^{}]*+\}\}?|#[a-z][\w-]*+|:[a-z][\w-]*+(?:\{.*\})?|\w++::.*|@\w++(?:\(.*\)|\[.*)"
)
# Such lines that have words for people: a container's title, an abbreviation's meaning.
_CAPTION = regex.compile(
    r"(?::{3,}+ ?[a-z][\w-]*+(?:\[(?P<words>[^\[\]]++)\](?:\{.*\})?| (?P<words>[^={}]++))"
    r"|/{3,}+ [a-z-]++ \| (?P<words>.++)|\*\[[^\[\]]++\]: *+(?P<words>.++)|\[!\w{1,30}\][+-]? (?P<words>.++))"
)
_IMAGE = regex.compile(r"\[?!\[[^\[\]]*+\](?:[(\[][^\[\]]*[)\]]|\])++(?:\{.*\})?")
_MARKER = regex.compile(r""":\s++|<a id="[^"<>]*+"></a>|\[[ xX]\] ++|""")  # before a definition, a heading or a task
_HEADING_ID = regex.compile(r"(?r)\s*+\{(?:[ ]?[#:.]|/\*)[^{}]{0,200}\}")
_BRACKETED_ID = regex.compile(r"(?r)\s*+\[\[[\w.-]{1,200}\]\]")  # a heading's, in Hugging Face's docs
_TITLED = regex.compile(r'(?:!!!|\?\?\?\+?|===[!+]{0,2})\s++[\w -]*+"(?P<title>[^"]++)"\s*+$')
_ANCHOR = regex.compile(r"""(?:\]\(<?|\]: *+|href=["'])#([^\s()<>"']{1,300}+)""")
_IN_TITLE = Escaping({'"': "'"})


def read(text: str, options: Options) -> Parts:
    if front := _FRONT_MATTER.match(text):
        yield from _front_matter(front[0])
        text = text[front.end() :]
    limit(max(text.count("\n"), text.count("\r")), _MAX_LINES, "lines of Markdown")
    lines, starts = NEWLINE.split(text), [0, *(found.end() for found in NEWLINE.finditer(text)), len(text)]
    tokens, labels = yield from markdown_blocks.blocks(lines)
    anchors = _Anchors(text if options.is_file else "")
    done, quotes, row = 0, 0, [0, 1]
    for before, token in pairwise([Token("", "", 0), *tokens]):
        first, last = row = token.map or row
        quotes += token.nesting * (token.tag == "blockquote")
        if token.type == "html_block" and not quotes:
            start = text.index("<", starts[first])
            yield text[done:start]
            yield from html.read(text[start : starts[last]], options)
            done = starts[last]
        elif token.type in ("foreign", "code_block", "html_block"):
            start = max(done, starts[first])
            yield text[done:start]
            left = text[start : starts[last]]
            yield from _front_matter(left) if left.startswith("::") else [Left(left)]
            done = starts[last]
        elif token.type == "admonition_open" and (titled := _TITLED.search(lines[first][:2000])):
            yield text[done : starts[first] + titled.start("title")]
            yield Unit(Marked.of(titled["title"]), _IN_TITLE)
            done = starts[first] + titled.end("title")
        elif token.type == "inline" and before.type != "admonition_title_open":
            for ranges, is_prose in _runs(text, starts, first, token.content, done, before.tag):
                yield text[done : ranges[0][0]]
                if before.type == "heading_open" and done <= starts[first]:
                    yield anchors.pin(token.content)
                done = ranges[-1][1]
                yield _unit(text, ranges, labels) if is_prose else Left(text[ranges[0][0] : done])
    yield text[done:]


class _Anchors:
    """A heading's anchor is made from its words, so one that the page links to is written out before they change."""

    def __init__(self, text: str) -> None:
        self._linked = {_slug(name): name for name in map(unquote, _ANCHOR.findall(text))}
        self._seen: Counter[str] = Counter()

    def pin(self, heading: str) -> str:
        if not self._linked or _HEADING_ID.match(heading) or heading.startswith("<a id="):
            return ""
        slug = _slug(regex.sub(r"\]\([^()]*+\)|<[^<>]*+>", "", heading[:1000]))
        count, self._seen[slug] = self._seen[slug], self._seen[slug] + 1
        name = self._linked.get(slug + str(count or ""))
        return f'<a id="{escape(name)}"></a>' if name else ""


def _slug(words: str) -> str:
    """Only what every site generator keeps of a heading."""
    return "".join(filter(str.isalnum, words.lower()))


def _runs(
    text: str, starts: list[int], first: int, content: str, done: int, tag: str
) -> Iterator[tuple[list[tuple[int, int]], bool]]:
    """Where each line of a block's text is in the source, and whether it is prose.

    A hard break, a directive or an image on a line of its own divides them.
    """
    limit(len(content), MAX_UNIT_CHARS, "characters in one paragraph")
    ranges: list[tuple[int, int]] = []
    is_cell, is_heading = tag in ("th", "td"), tag.startswith("h")
    for number, line in enumerate(content.split("\n"), first):
        words, end = line.strip(), starts[number + 1]
        bounds = max(done, starts[number]), end
        # A row's cells come in order. Other text is at its line's end, and may look like the marks before it.
        pattern = words.replace("|", "\\|") if is_cell else words
        start = text.find(pattern, *bounds) if is_cell else text.rfind(pattern, *bounds)
        short, marker = "" if is_cell else words[:2000], _MARKER.match(words)
        caption = _CAPTION.fullmatch(short)
        is_kept = not words or start < 0 or (not caption and _DIRECTIVE.fullmatch(short))
        is_alone = is_kept or caption or _IMAGE.fullmatch(short)
        if ranges and (is_alone or words.startswith(": ")):
            yield ranges, True
            ranges = []
        end = start + len(pattern) - line.endswith("\\")
        if caption:
            ranges.append((start + caption.start("words"), start + caption.end("words")))
        elif words and start >= 0:
            identifier = _HEADING_ID.match(text, start + 1, end)
            identifier = identifier or (_BRACKETED_ID.match(text, start + 1, end) if is_heading else None)
            is_attached = identifier and text[identifier.start() - 1] in ")]" and text[identifier.start()] == "{"
            end = identifier.start() if identifier and not is_attached else end
            ranges.append((min(start + (marker.end() if marker and not ranges else 0), end), end))
        if ranges and (is_alone or line.endswith(("  ", "\\"))):
            yield ranges, not is_kept
            ranges = []
    if ranges:
        yield ranges, True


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
            yield Left(text[done : found.start("value")])
            written = [json.dumps(character, ensure_ascii=False)[1:-1] for character in value]
            yield Entry(
                Marked(Marked.of(value).text, written),
                _IN_QUOTES,
                (),
                '"{}"'.format,
                found["value"],
                path=(found["name"],),
            )
            done = found.end("value")
    yield Left(text[done:])


def _outline(text: str, options: Options) -> Iterator[object]:
    """The blocks, with the content of those that are code."""
    if front := _FRONT_MATTER.match(text):
        yield len(NEWLINE.findall(front[0]))
        text = text[front.end() :]
    tokens, labels = yield from markdown_blocks.blocks(NEWLINE.split(text))
    yield from labels
    for token in tokens:
        yield token.type, token.tag, token.level, token.content * (token.type in ("fence", "code_block"))


FORMAT = Format(read, (".md", ".markdown", ".mdx"), "text/markdown", outline=_outline)
