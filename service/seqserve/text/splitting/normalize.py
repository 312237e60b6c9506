"""Normalising what misleads a model: entities, menu accelerators, bidi isolates, BBCode and quoted lines."""

from collections.abc import Callable, Iterator, Sequence
from html import unescape

import regex

from seqserve.text.marked import ACCELERATOR, CLOSE, LINE_BREAKS, MARKS, OPEN, SPAN, SPANS, Marked

Range = tuple[int, int, str]

_ENTITY = regex.compile(r"&(?:#[0-9]{1,7}+|#[xX][0-9a-fA-F]{1,6}+|[a-zA-Z][a-zA-Z0-9]{1,31}+);")
_READABLE = regex.compile(r"[\p{L}'’‘\"“”„«»&…–—]")
_SHORTCUT = regex.compile(r"(?<![^\s(\"“-])(\p{L}{0,30}+)[&_](\p{L}{1,30}+)(?=(?:\.\.\.|[…:?!.,)\"”])?(?!\S)|-\p{L})")
_MAX_LABEL_CHARS = 80
_LABEL = regex.compile(
    rf"(?<![^{LINE_BREAKS}\t])[^&_{LINE_BREAKS}\t]{{0,80}}+[&_][^&_{LINE_BREAKS}\t]{{1,80}}+(?![^{LINE_BREAKS}\t])"
)
_ISOLATED = regex.compile(rf"[\u2066-\u2068]([^\u2066-\u2069{LINE_BREAKS}{MARKS}]{{0,1000}}+)\u2069")
_NAME = regex.compile(r"\A(?:\S*+|\P{Ll}\S*+(?: \P{Ll}\S*+){1,3}|\{[^{}]*+\})\Z")
_LITERAL_BLOCK = regex.compile(rf"(?<=\w)::(?=[^\S{LINE_BREAKS}]{{0,80}}+(?:[{LINE_BREAKS}]|\Z))")
_PAIRED = regex.compile(r"<(/?)([A-Za-z][\w:-]*+|\d+)(?:\s[^<>]*+)?(?<!/)>")
_BRACKETED = regex.compile(r"(\[([biusBIUS]|url|color|size|quote)(?:=[^\[\]\n]{1,300}+)?\])[^\[\]\n]{1,1000}+(\[/\2\])")
_QUOTED_LINE = regex.compile(r"(?m)^(?:[ ]{0,3}>){1,8}+[ ]?")
_SPAN = regex.compile(SPAN)
_GLUED = regex.compile(rf"(?<=\w[{SPANS}{MARKS}]{{0,8}})[{SPANS}{MARKS}]{{1,8}}+\w")


def before_protecting(marked: Marked, pieces: Callable[[str], int]) -> Marked:
    """Mark what the patterns for protected spans would misread. `pieces` counts a word's tokens."""
    if "&" in marked.text:
        marked = marked.shrink(_entities(marked))
    if "&" in marked.text or "_" in marked.text:
        marked = marked.shrink(_accelerators(marked.text, pieces))
    if "\u2069" in marked.text:
        marked = marked.shrink(_isolates(marked.text))
    if "[/" in marked.text:
        pairs = _BRACKETED.finditer(marked.text)
        marked = marked.shrink(end for pair in pairs for end in ((*pair.span(1), OPEN), (*pair.span(3), CLOSE)))
    if "::" in marked.text:  # reStructuredText's, before a block of code
        marked = marked.shrink((*colons.span(), ":") for colons in _LITERAL_BLOCK.finditer(marked.text))
    return marked


def pair_tags(marked: Marked) -> Marked:
    """Make an element of two protected tags that belong together, such as <1> and </1>."""
    opened: list[tuple[int, str]] = []
    ranges: list[Range] = []
    for span in _SPAN.finditer(marked.text):
        at = span.start()
        if not (tag := _PAIRED.fullmatch(marked.written[at].replace("&lt;", "<", 1).replace("&gt;", ">"))):
            continue
        if not tag[1]:
            opened.append((at, tag[2].lower()))
            continue
        while opened and opened[-1][1] != tag[2].lower():  # such as <br>
            opened.pop()
        if opened:
            start, _ = opened.pop()
            # Without its tags, "a</td><td>b" would be one word.
            if at > start + 1 and not _GLUED.match(marked.text, start) and not _GLUED.match(marked.text, at):
                ranges += [(start, start + 1, OPEN), (at, at + 1, CLOSE)]
    return marked.shrink(sorted(ranges))


def join_quotations(marked: Marked) -> Marked:
    """Make one line break of a break and the > that follows, where a quotation goes on at the same depth."""
    ranges, depth, done = [], 0, 0
    for prefix in _QUOTED_LINE.finditer(marked.text):
        if prefix[0].count(">") == depth and marked.text.find("\n", done) == prefix.start() - 1:
            ranges.append((prefix.start() - 1, prefix.end(), "\n"))
        depth, done = prefix[0].count(">"), prefix.end()
    return marked.shrink(ranges)


def with_entities(text: str, source: Marked) -> Sequence[str]:
    """Each character of a translation, as an entity where its source has that letter or apostrophe as one."""
    if isinstance(source.written, str):
        return text
    entities = {
        character: written
        for character, written in zip(source.text, source.written, strict=True)
        if written.endswith(";") and unescape(written) == character and (character.isalpha() or character in "'’")
    }
    return [entities.get(character, character) for character in text] if entities else text


def take_accelerator(source: Marked) -> tuple[Marked, Callable[[Marked], Marked]]:
    """The source without its accelerator, and what puts that into a translation."""
    at = source.text.find(ACCELERATOR)
    if at < 0:
        return source, lambda target: target
    letter = regex.escape(source.text[at + 1 : at + 2])

    def put(target: Marked) -> Marked:
        # The same key if the translation has that letter, since the menu's other items rely on it.
        found = (regex.search(pattern, target.text) for pattern in (rf"(?i)\b{letter}", f"(?i){letter}", r"\w", ""))
        place = next(match.start() for match in found if match)
        written = list(target.written)
        written[place] = source.written[at] + written[place]
        return Marked(target.text, written)

    return Marked.join([source[:at], source[at + 1 :]]), put


def _entities(marked: Marked) -> Iterator[Range]:
    for entity in _ENTITY.finditer(marked.text):
        # A format that has entities has read them, and what still looks like one is meant literally.
        if _READABLE.fullmatch(meaning := unescape(entity[0])) and marked.written[entity.start()] == "&":
            yield *entity.span(), meaning


def _accelerators(text: str, pieces: Callable[[str], int]) -> Iterator[Range]:
    """Find menu accelerators: the only & or _ of a short line, before or inside a word. R&D and snake_case are not."""
    for label in _LABEL.finditer(text):
        if len(label[0]) > _MAX_LABEL_CHARS or not (word := _SHORTCUT.search(label[0])):
            continue
        head, tail = word[1], word[2]
        is_underscore = "_" in word[0]
        if head:
            is_word = tail.islower() and pieces(head + tail) < pieces(head) + pieces(tail)
            is_shortcut = is_word and (head.istitle() or not is_underscore)
        else:
            is_shortcut = not is_underscore or tail.istitle() or (label[0][0].isupper() and not label[0].endswith("."))
        if is_shortcut:
            at = label.start() + word.end(1)
            yield at, at + 1, ACCELERATOR


def _isolates(text: str) -> Iterator[Range]:
    """Find values between bidi isolates. A name becomes a protected span, and prose an inline element."""
    for isolated in _ISOLATED.finditer(text):
        start, end = isolated.span()
        is_alone = not text[max(start - 1, 0) : start].strip(LINE_BREAKS) and not text[end : end + 1].strip(LINE_BREAKS)
        if _NAME.match(isolated[1]) and not (is_alone and isolated[1][:1].isalpha()):
            yield start, end, SPAN
        else:
            yield from ((start, start + 1, OPEN), (end - 1, end, CLOSE))
