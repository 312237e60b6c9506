"""Where a text is cut: at line ends, between sentences, and inside a sentence that is too long."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import regex
import sentencex

from seqserve.text.marked import CLOSE, EMOJI, LINE_BREAKS, MARKS, MESSAGE, OPEN, POINT, SPAN, UNKNOWN, Marked

_WINDOW_CHARS = 2000  # the splitter is superlinear, so it sees this many characters at a time
_MARGIN_CHARS = 100  # a boundary this close to a window's end is ignored

_BULLET = (
    r"(?:[-*+–—•◦‣⁃·▪■●○>|]|#{1,6}|>+|\[[ xX]\]|\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{1,5}|[IVX]{1,5})[.)]|\[\d{1,3}\]"
    r"|\d{1,3}(?:\.\d{1,3}){1,5}(?:\.|(?=\s+\p{Lu})))(?=\s)|[•◦‣]"
)
_BREAK = rf"(?>\r\n|[{LINE_BREAKS}])"
_BLANK = rf"[^\S{LINE_BREAKS}]*+"
_LINE_ENDS = {
    "sentences": regex.compile(rf"[{LINE_BREAKS}\t]+|(?<=\s)\|(?=\s)"),
    "paragraphs": regex.compile(rf"{_BREAK}(?={_BLANK}(?:{_BREAK}|{_BULLET}))|[\f\u2029]"),
}
_LEADING = regex.compile(rf"(?:[\s{EMOJI}{MARKS}]++|{_BULLET})*+")
_TRAILING = regex.compile(rf"(?r)(?:[\s{EMOJI}{MARKS}]|(?<=\s)\|)*+")

_MAY_END = regex.compile(r"[\p{Sentence_Terminal}…;։].*\w", regex.DOTALL)
_ASCII_MAY_END = re.compile(r"[.!?;].*\w", re.DOTALL)  # the same, and faster
# The splitter never cuts between quotation marks or brackets, so it is shown only those around a few words.
_HIDDEN = regex.compile(
    r"""(?<!\w)["“„«(]\w[^"“”„«»()]{0,22}["”“»)](*SKIP)(*FAIL)|(?<=\w)['’](?=\w)(*SKIP)(*FAIL)"""
    r"""|[\p{Quotation_Mark}\p{Ps}\p{Pe}*]"""
)
# Abbreviations that the splitter's lists lack.
_ABBREVIATION = regex.compile(
    r"(?<=\b(?:Ms|Mx|Ft|Ph\.D|[Vv]ol|[Aa]pprox|[Ee]q|[Ii]ncl|[Ee]xcl|[Tt]el)\.)"
    r"|(?<=\b[ap]\.m\.)\s(?:[A-Z]{1,3}T|UTC|Eastern|Central|Pacific|\w{3,6}day)\b"
)
# English words that those lists have as abbreviations, such as Maine's and Oklahoma's.
_NO_ABBREVIATION = re.compile(r"\b(?:me|no|may|art|miss|fed|id|ID|ok|OK)(?=\W?\. +[A-Z][a-z ])")
# Text copied from a page often has a headline run into its first sentence, and a model then drops one of the two.
_AFTER_HEADLINE = regex.compile(
    r"""(?<=\S \S{1,30} \S{0,30}[\w"'”’)])(?= (?:(?:The|This|These|There|It|He|She|They|We|When|After|In|On|At)"""
    r"""|An?(?! (?:is|was|has|and|or|to|in|on|of|for|with|at|as|from)\b)"""
    r"""(?<!(?i:vitamin|type|class|plan|grade) A)) \p{Ll})"""
    r"""(?<!\b(?:said|says|asked|asks|wrote|that|of|the|and|or|to|in|is|as|with|called|titled))"""
)
_OPENER = re.compile(r" (?:Th[eiy]\w*|I[tn]|He|She|W(?:e|hen)|A(?:fter|t|n)?|On) ")  # a quick test for the above
_WORD = "字"  # what the splitter is shown for a word that may end a sentence; it takes a Latin letter for an initial
_AS_PROSE = str.maketrans(
    dict.fromkeys(SPAN + UNKNOWN + MESSAGE, _WORD) | dict.fromkeys(EMOJI + MARKS + LINE_BREAKS + "\t\xa0", " ")
)
_CLOSERS = regex.compile(
    rf"""(?:[\p{{Quotation_Mark}}\p{{Pe}}*{CLOSE}{POINT}]|\s»(?!\w))*+(?=\s)|[\p{{Pe}}\p{{Pf}}{CLOSE}{POINT}]*+"""
)
_CONTINUES = regex.compile(rf"[\s{MARKS}]*+[\p{{Ll}},;:]")
_STARTS_UNSPACED = regex.compile(rf"\s|{OPEN}|(?<![\x00-\x7f…])|(?<=[!?])[\p{{Lu}}\p{{Lo}}]")

_CLAUSE_PUNCTUATION = ",;:"
_CUTS = [  # the best kind first; each is searched from the right
    regex.compile(pattern, regex.REVERSE)
    for pattern in (
        r"[;:–—]\s|[；：]",
        r",\s|[，、]",
        r"\s(?=(?:and|but|or|because|which|while)\s)",
        r"\s",
        r"\w(?=\w)",
    )
]


def lines(text: str, split: str) -> Iterator[tuple[int, int]]:
    """The ranges of the lines or paragraphs, whose ends always end a sentence."""
    may_break = split in _LINE_ENDS and ("|" in text or not text.isprintable())
    ends = [match.end() for match in _LINE_ENDS[split].finditer(text)] if may_break else ()
    return pairwise([0, *ends, len(text)])


def sentences(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Ranges that cover a marked text, one for each sentence."""
    has_opener = language == "en" and _OPENER.search(text)
    headlines = [match.end() for match in _AFTER_HEADLINE.finditer(text)] if has_opener else ()
    return pairwise(sorted({0, *_sentence_ends(text, language), *headlines, len(text)}))


def _sentence_ends(text: str, language: str) -> Iterator[int]:
    view = text.translate(_AS_PROSE) if not text.isprintable() else text
    if len(text) <= _WINDOW_CHARS and not (_ASCII_MAY_END if view.isascii() else _MAY_END).search(view):
        return
    if language == "en":
        view = _NO_ABBREVIATION.sub(lambda word: _WORD * len(word[0]), view)
    view = _HIDDEN.sub(" ", view)
    start, done = 0, _end(_LEADING, text, 0)  # the dot of a list number ends nothing
    while start < len(text):
        window = view[start : start + _WINDOW_CHARS]
        trusted = len(window.rstrip()) if start + _WINDOW_CHARS >= len(text) else _WINDOW_CHARS - _MARGIN_CHARS
        ends = [
            end
            for found in sentencex.get_sentence_boundaries(language, window)
            if (end := found["end_index"]) < trusted
        ]
        for end in ends:
            stop = start + len(window[:end].rstrip())
            if _ABBREVIATION.match(text, stop):
                continue
            after = _end(_CLOSERS, text, stop)
            is_quoted = text[stop:after].strip(MARKS)
            if (
                after > done
                and _STARTS_UNSPACED.match(text, after)
                and not (is_quoted and _CONTINUES.match(text, after))
            ):
                yield (done := after)
        if start + _WINDOW_CHARS >= len(text):
            return
        start += max(ends, default=0) or trusted


def clauses(text: str, size: Callable[[str], int], limit: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover the text, each of `size` at most `limit` unless it is a single character."""
    start = 0
    while start < len(text):
        window = text[start : start + 8 * limit]
        while len(window) > 1 and (measured := size(window)) > limit:
            window = window[: max(1, len(window) * limit // (measured + 1))]
        end = start + len(window)
        if end < len(text):
            # The last piece should not be tiny, so the last two share what remains.
            window = window[: max(1, (len(text) - start) * 2 // 3)]
            cuts = (cut.search(window, len(window) // 3) for cut in _CUTS)
            end = start + next((cut.end() for cut in cuts if cut), len(window))
        yield start, end
        start = end


def as_piece(translation: str, source: str, goes_on: bool = True) -> str:
    """Remove the punctuation that a model adds at the edges when it translates part of a sentence."""
    if translation == source:
        return translation
    if translation[:1] in _CLAUSE_PUNCTUATION and source[:1] not in _CLAUSE_PUNCTUATION:
        translation = translation.lstrip(_CLAUSE_PUNCTUATION + " ")
    if goes_on and not source.endswith(".") and translation[-1:] in _CLAUSE_PUNCTUATION + ".":
        ending = source[-1] if source[-1] in _CLAUSE_PUNCTUATION else ""
        translation = (
            translation.removesuffix(".").rstrip(_CLAUSE_PUNCTUATION + " " * (not ending or ending == ",")) + ending
        )
    return translation


def trim(marked: Marked) -> tuple[int, int]:
    """The range without the white space, bullets, emoji and enclosing tags that a model need not see."""
    start = _end(_LEADING, marked.text, 0)
    trailing = _TRAILING.match(marked.text, start)
    end = trailing.start() if trailing else len(marked.text)
    inner = range(start, end)
    for opening, closing in marked.elements().items():
        if opening in inner or closing in inner:
            start, end = min(start, opening), max(end, closing + 1)
    return start, end


def _end(pattern: "regex.Pattern[str]", text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
