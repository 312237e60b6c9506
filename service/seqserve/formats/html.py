"""HTML as runs of prose with their inline tags, between markup that is left alone.

The document must come back byte for byte, and HTML5 parsers keep neither offsets nor spelling. So this follows
HTML5's rules for tokens, and builds no tree.
"""

import codecs
from collections import Counter
from collections.abc import Callable, Iterator
from html import escape, unescape
from typing import NamedTuple

import regex

from seqserve.contracts.cancellation import checkpoint
from seqserve.formats.base import MAX_MARKS, MAX_UNIT_CHARS, Format, Options, Parts, limit
from seqserve.formats.html_attributes import Attributes
from seqserve.text.marked import CLOSE, OPEN, POINT, SPAN, Marked
from seqserve.text.units import Syntax, Unit

_INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i", "ins", "mark", "nobr"),
    *("q", "s", "small", "span", "strike", "strong", "sub", "sup", "time", "u"),
}
# An element that is neither, such as <button> or <my-badge>, is inline if it begins in the middle of a sentence.
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "br", "caption", "center", "dd", "details", "dialog", "div"),
    *("dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "head"),
    *("header", "hr", "html", "legend", "li", "main", "menu", "nav", "noscript", "ol", "optgroup", "option", "p"),
    *("pre", "rp", "rt", "script", "section", "select", "style", "summary", "table", "tbody", "td", "tfoot", "th"),
    *("thead", "title", "tr", "ul"),
}
_OBJECTS = {"code", "kbd", "samp", "var", "tt", "svg", "math", "img", "input"}  # each is a word of its sentence
_RAW_TEXT = {"script", "style", "textarea", "xmp", "iframe", "noembed", "noframes"}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_ENDED_BY = {  # elements whose end tag may be left out, and the start tags that then end them
    "p": {"p", "div", "ul", "ol", "dl", "table", "pre", "blockquote", "section", "hr", *(f"h{n}" for n in range(1, 7))},
    "li": {"li"},
    "dt": {"dt", "dd"},
    "dd": {"dt", "dd"},
    "td": {"td", "th", "tr"},
    "th": {"td", "th", "tr"},
    "tr": {"tr"},
    "option": {"option", "optgroup"},
}
_CONTAINERS = ("ul", "ol", "dl", "table")

_MARKUP = regex.compile(
    r"""<(?P<end>/)?(?P<name>[a-zA-Z][^\s/>]*+)(?P<attributes>(?:=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+)|[^>])*+)>?"""
    r"""|<!--(?:-?>|.*?(?:--!?>|\Z))|<!\[CDATA\[.*?(?:\]\]>|\Z)|<[!?/][^>]*+>?""",
    regex.DOTALL,
)
_WORD = regex.compile(r"(\p{L})\p{M}*+(?!\1)\p{L}|\p{Lo}")
_ENTITY = regex.compile(r"&(?:#[0-9]{1,8}+|#[xX][0-9a-fA-F]{1,8}+|[a-zA-Z][a-zA-Z0-9]{0,31}+);?")
_INDEX = regex.compile(r"(?i)<(su[bp])\b[^<>]{0,200}>(?:<[^<>]{0,300}>|[^<\p{L}]|(?<!\p{L}{2})\p{L}){0,20}?</\1>")
_MID_SENTENCE = regex.compile(r"(?r)[\w,] \Z")
_CHARSET = regex.compile(rb"""(?i)<(?:meta\s[^>]*charset|\?xml\s[^>]*encoding)\s*=\s*["']?([\w-]+)""")
_NEXT_LINK = regex.compile(r"(?i)(?:[\s|·•/]|&nbsp;){0,200}+<a[\s>]")


class _Token(NamedTuple):
    start: int
    end: int
    name: str  # empty for a comment or a declaration
    closes: bool
    attributes: str


class _Html(Syntax):
    has_lines = False

    def __init__(self, quote: str = "", embedded: Callable[[str], Parts] | None = None) -> None:
        """`quote` is the mark that would end the attribute which the prose is in."""
        self._quote = {quote: escape(quote)}
        self.embedded = embedded

    def prepare(self, source: Marked) -> Marked:
        """With each bare < as an entity, since it would begin a tag if a word came to stand after it."""
        if "<" not in "".join(written[-1:] for written in source.written):
            return source
        return Marked(source.text, [regex.sub("<$", "&lt;", written) for written in source.written])

    def write(self, text: str, source: Marked) -> list[str]:
        """Escaped, and as an entity where the source has that letter as one."""
        entities = {
            character: written
            for character, written in zip(source.text, source.written, strict=True)
            if written.endswith(";") and unescape(written) == character and (character.isalpha() or character in "'’")
        }
        entities = self._quote | entities
        return [entities.get(character) or escape(character, quote=False) for character in text]


def _with_attributes(markup: str) -> Parts:
    """Markup, with the attributes that people read as units."""
    done = searched = 0
    while token := _token(markup, searched):
        searched = token.end
        if token.name and not token.closes:
            attributes = Attributes(token.name, markup[token.start : token.end])
            if not attributes.opt_out():
                yield markup[done : token.start]
                for text, quote in attributes.prose():
                    yield Unit(_decode(text), _IN_ATTRIBUTE[quote]) if quote else text
                done = token.end
            if not _is_empty(token) and _is_kept(markup, token):
                searched = _element_end(markup, token, Counter())
    yield markup[done:]


SYNTAX = _Html()
_WITH_ATTRIBUTES = _Html(embedded=_with_attributes)
_IN_ATTRIBUTE = {quote: _Html(quote) for quote in "\"'"}


def read(html: str, options: Options) -> Parts:
    """Markup to keep as it is, and runs of prose. Together they are the document."""
    run: list[Marked] = []
    opened: Counter[str] = Counter()
    inline: set[str] = set()  # the names that have opened in this run
    language = "" if options.source in (None, "auto") else str(options.source)
    done = size = 0
    while token := _token(html, done):
        run.append(_prose(html, done, token.start, size := size + token.start - done))
        limit(len(run) // 2, MAX_MARKS, "inline elements in one paragraph")
        if not token.closes and token.name not in _BLOCKS and _MID_SENTENCE.search(run[-1].text):
            inline.add(token.name)
        role, done = _role(html, token, opened, token.name in inline)
        markup = html[token.start : done]
        if options.attributes and token.name and not token.closes:
            attributes = Attributes(token.name, html[token.start : token.end])
            language = language or (attributes["lang"] if token.name == "html" else "")
            if not attributes.opt_out():
                markup = attributes.in_language(language, options.target) + html[token.end : done]
        if role:
            run.append(Marked(role, [markup]))
        if not role or (token.closes and token.name == "a" and _NEXT_LINK.match(html, done)):  # as in a menu
            yield from _paragraph(Marked.join(run), options)
            if not role:
                yield from _with_attributes(markup) if options.attributes else [markup]
            run, inline, size = [], set(), 0
        yield ""
    yield from _paragraph(Marked.join([*run, _prose(html, done, len(html), size + len(html) - done)]), options)


def _prose(html: str, start: int, end: int, size: int) -> Marked:
    """`size` is that of its paragraph so far."""
    limit(size, MAX_UNIT_CHARS, "characters in one paragraph")
    return _decode(html[start:end])


def _paragraph(run: Marked, options: Options) -> Parts:
    if options.attributes and not _WORD.search(run.text):  # such as an image alone
        yield from _with_attributes(str(run))
    else:
        yield Unit(run, _WITH_ATTRIBUTES if options.attributes else SYNTAX)


def _role(html: str, token: _Token, opened: Counter[str], is_inline: bool) -> tuple[str, int]:
    """The character that stands for the markup at `token`, or none where it ends a run; and where the markup ends."""
    name = token.name
    is_inline = is_inline or name in _INLINE or name in _OBJECTS
    if not name or name == "wbr":
        return POINT, token.end
    if token.closes:
        opened[name] = max(0, opened[name] - 1)
        return CLOSE if is_inline else "", token.end
    if _is_empty(token):
        return SPAN if is_inline else "", token.end
    if _is_kept(html, token):
        return SPAN if is_inline else "", _element_end(html, token, opened)
    if index := _INDEX.match(html, token.start):
        return SPAN if name == "sub" else POINT, index.end()
    opened[name] += 1
    return OPEN if is_inline else "", token.end


def _token(html: str, start: int) -> _Token | None:
    if not (match := _MARKUP.search(html, start)):
        return None
    return _Token(*match.span(), (match["name"] or "").lower(), bool(match["end"]), match["attributes"] or "")


def _is_empty(token: _Token) -> bool:
    return token.name in _VOID or (token.attributes.endswith("/") and token.name not in _INLINE | _RAW_TEXT)


def _is_kept(html: str, token: _Token) -> bool:
    """Whether the element's content is left alone."""
    if token.name in _OBJECTS or token.name in _RAW_TEXT or token.name == "pre":
        return True
    return "translate" in token.attributes.lower() and Attributes(token.name, html[token.start : token.end]).opt_out()


def _element_end(html: str, element: _Token, outside: Counter[str]) -> int:
    """Where an element ends: after its end tag, or where a sibling or the end of a parent implies one."""
    if element.name in _RAW_TEXT:
        end_tag = regex.compile(rf"(?i)</{element.name}(?=[\s/>])[^>]*+>?").search(html, element.end)
        return end_tag.end() if end_tag else len(html)
    inside: Counter[str] = Counter()
    done = element.end
    while token := _token(html, done):
        checkpoint()
        done = token.end
        if not token.closes:
            if token.name in _ENDED_BY.get(element.name, ()) and not any(inside[name] for name in _CONTAINERS):
                return token.start
            if token.name in _RAW_TEXT:
                done = _element_end(html, token, outside)
            else:
                inside[token.name] += 1
        elif inside[token.name]:
            inside[token.name] -= 1
        elif token.name == element.name:
            return token.end
        elif outside[token.name]:
            return token.start
    return len(html)


def _decode(text: str) -> Marked:
    parts, done = [], 0
    for entity in _ENTITY.finditer(text):
        meaning = unescape(entity[0])
        if meaning != entity[0] or meaning.endswith(";"):
            character = Marked.of(meaning).text if len(meaning) == 1 else SPAN
            parts += [Marked.of(text[done : entity.start()]), Marked(character, [entity[0]])]
            done = entity.end()
    return Marked.join([*parts, Marked.of(text[done:])]) if parts else Marked.of(text)


def _outline(html: str, options: Options) -> Iterator[object]:
    return ((tag["name"], tag["end"]) for tag in _MARKUP.finditer(html))


def _declared(page: bytes) -> str | None:
    """The declared charset. As in a browser, an unknown name is ignored and Latin-1 means Windows-1252."""
    found = _CHARSET.search(page[:2048])
    try:
        name = codecs.lookup(found[1].decode()).name if found else None
    except LookupError:
        return None
    return "cp1252" if name in ("ascii", "iso8859-1") else name


FORMAT = Format(read, (".html", ".htm", ".xhtml"), "text/html", declared=_declared, outline=_outline)
