"""A unit as the segments that a model should translate, between strings that are kept as they are."""

from collections.abc import Iterator
from functools import lru_cache, partial

from seqserve.text import segment
from seqserve.text.checking.checks import Checker
from seqserve.text.checking.letters import Letters
from seqserve.text.checking.lexicon import Lexicon
from seqserve.text.languages import Pair, parse
from seqserve.text.marked import MARKS, SPANS, UNKNOWN, Marked
from seqserve.text.segment import Style
from seqserve.text.splitting import blocks, choices, labels, normalize, placeholders, sentences
from seqserve.text.splitting.spans import Protector
from seqserve.text.tokenizers import Tokenizer
from seqserve.text.units import Syntax

# Models are trained on sentences. Past this many tokens they begin to drop clauses, so a longer segment is cut into
# pieces of an ordinary sentence's size.
_MAX_SENTENCE_TOKENS = 120
_CLAUSE_TOKENS = 48
_MAX_SEGMENT_TOKENS = 512
_PLACEHOLDER_TOKENS = 5


class Splitter:
    """Splits texts for one model. Building one takes a moment, and it may be shared between threads."""

    def __init__(self, tokenizer: Tokenizer, max_source_tokens: int) -> None:
        self.lexicon, self.letters = Lexicon(tokenizer), Letters(tokenizer)
        self._tokenizer = tokenizer
        self._overhead = lru_cache(maxsize=1024)(lambda pair: len(tokenizer.source("", pair)))
        self._max_source_tokens = min(max_source_tokens, _MAX_SEGMENT_TOKENS * tokenizer.fineness)
        self._protectors = {each: Protector(tokenizer, self.lexicon, latin_only=each) for each in (False, True)}
        self._placeholders = [style for style in placeholders.STYLES if tokenizer.can_copy(style.format(12))]
        if tokenizer.is_word_list and tokenizer.unknown:
            self._placeholders.append(UNKNOWN)

    def style(self, syntax: Syntax, pair: Pair, split: str, checker: Checker) -> Style:
        unwraps = syntax.has_lines and split == "paragraphs"
        split_message = partial(self._message, pair=pair, split=split, depth=choices.MAX_DEPTH)
        return Style(self._protector(pair), syntax, unwraps, self._placeholders, checker, split_message)

    def split(self, marked: Marked, style: Style, pair: Pair, split: str = "sentences") -> Iterator[str | Marked]:
        """The parts of a unit in order, none of which takes long to find.

        Their strings add up to the unit, but for a glossary's terms that no model will see.
        """
        if not marked.text.strip():
            yield str(marked)
            return
        for block in blocks.without_code(marked):
            yield from [block] if isinstance(block, str) else self._prose(block, style, pair, split, choices.MAX_DEPTH)

    def is_foreign(self, text: str, pair: Pair) -> bool:
        """Whether most of the text's letters are unknown to the model."""
        return not text.isascii() and self._protector(pair).unknown_share(text[:2000]) > 0.5

    def _protector(self, pair: Pair) -> Protector:
        return self._protectors[parse(pair.source).script == "Latn"]

    def _message(self, message: Marked, style: Style, pair: Pair, split: str, depth: int) -> Iterator[str | Marked]:
        for part in choices.branches(message):
            yield from [part] if isinstance(part, str) else self._prose(part, style, pair, split, depth - 1)

    def _prose(self, marked: Marked, style: Style, pair: Pair, split: str, depth: int) -> Iterator[str | Marked]:
        """`depth` is how many more messages may be inside each other."""
        room = max(self._max_source_tokens - self._overhead(pair) - 1, 1)
        limit = room if split == "none" else min(room, _MAX_SENTENCE_TOKENS * self._tokenizer.fineness)
        for block, is_message in choices.blocks(marked) if depth and "{" in marked.text else [(marked, False)]:
            if is_message:
                yield from self._message(block, style, pair, split, depth)
                continue
            for sentence in self._sentences(block, style, parse(pair.source).language, split):
                for part in segment.parts(sentence, *sentences.trim(sentence)):
                    if isinstance(part, str) or self._fits(part, limit, room):
                        yield part
                        continue
                    hidden = placeholders.without_symbols(part).text
                    clause = min(limit, _CLAUSE_TOKENS * self._tokenizer.fineness)
                    yield from segment.cut(part, sentences.clauses(hidden, self._size, clause))

    def _sentences(self, block: Marked, style: Style, language: str, split: str) -> Iterator[Marked]:
        last = None  # of the window before, which this one may continue
        for window in blocks.windows(block, style.protector.span_end):
            window = style.protector.mark(window)
            if style.checker.terms:
                write = partial(_written, style.syntax, window[:0])
                window = style.checker.terms.replace_protected(window, write, partial(_is_cut, language, split))
            if style.unwraps and ">" in window.text:
                window = normalize.join_quotations(window)
            if last is not None and len(last.text) < blocks.WINDOW_CHARS:
                window, last = Marked.join([last, window]), None
            for part in labels.apart(window, self.lexicon.pieces):
                for start, end in _ranges(part.text, language, split, style.syntax.has_lines):
                    if last is not None:
                        yield last
                    last = part[start:end]
        if last is not None:
            yield last

    def _fits(self, part: Marked, limit: int, room: int) -> bool:
        if len(part.text) > 12 * limit:
            return False
        # Most sentences are too short to be worth counting.
        is_short = isinstance(part.written, str) and self._tokenizer.weigh(part.text) < min(room // 2, 2 * limit)
        return is_short or self._size(placeholders.without_symbols(part).text) <= limit

    def _size(self, text: str) -> int:
        spans, marks = sum(map(text.count, SPANS)), sum(map(text.count, MARKS))
        prose = self._protectors[False].readable(text.translate(segment.NOT_READ))
        return self._tokenizer.count(prose) + _PLACEHOLDER_TOKENS * spans + marks


def _ranges(text: str, language: str, split: str, has_lines: bool) -> Iterator[tuple[int, int]]:
    if split == "none":
        yield 0, len(text)
        return
    for first, last in sentences.lines(text, split) if has_lines else [(0, len(text))]:
        for start, end in sentences.sentences(text[first:last], language):
            yield first + start, first + end


def _is_cut(language: str, split: str, text: str) -> bool:
    return len(list(_ranges(text, language, split, has_lines=False))) > 1


def _written(syntax: Syntax, source: Marked, text: str) -> str:
    return "".join(syntax.write(text, source))
