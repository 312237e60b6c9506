"""A unit as the segments that a model should translate, between strings that are kept as they are."""

from collections.abc import Iterator

from seqserve.text import segment, sentences, standins
from seqserve.text.languages import Pair, parse
from seqserve.text.marked import MARKS, SPANS, Marked
from seqserve.text.segment import Style
from seqserve.text.spans import Protector
from seqserve.text.tokenizers import Tokenizer
from seqserve.text.units import Unit

# Models are trained on sentences. Past this many tokens they begin to drop clauses, so a longer segment is cut into
# pieces of an ordinary sentence's size.
_LONGEST_SENTENCE = 120
_CLAUSE = 48
_LONGEST_SEGMENT = 512
_STAND_IN_TOKENS = 5


class Splitter:
    """Splits texts for one model. Building one takes a moment, and it may be shared between threads."""

    def __init__(self, tokenizer: Tokenizer, max_source_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_source_tokens = min(max_source_tokens, _LONGEST_SEGMENT)
        self._protectors = {latin_only: Protector(tokenizer, latin_only) for latin_only in (False, True)}
        self._stand_ins = [style for style in standins.STYLES if tokenizer.can_copy(style.format(12))]

    def style(self, unit: Unit, pair: Pair, split: str) -> Style:
        unwraps = unit.syntax.has_lines and split == "paragraphs"
        return Style(self._protector(pair), unit.syntax, unwraps, self._stand_ins)

    def split(self, unit: Unit, pair: Pair, split: str = "sentences") -> Iterator[str | Marked]:
        """The parts of `unit` in order. Their strings add up to it."""
        if not unit.marked.text.strip():
            yield str(unit)
            return
        room = max(self._max_source_tokens - len(self._tokenizer.source("", pair)) - 1, 1)
        limit = room if split == "none" else min(room, _LONGEST_SENTENCE)
        block = self._protector(pair).mark(unit.marked)
        for sentence in self._sentences(block, pair, split, has_lines=unit.syntax.has_lines):
            for part in segment.parts(sentence, *sentences.trim(sentence)):
                if isinstance(part, str) or self._fits(part, limit, room):
                    yield part
                    continue
                hidden = standins.without_symbols(part).text
                yield from segment.cut(part, sentences.clauses(hidden, self._size, min(limit, _CLAUSE)))

    def is_foreign(self, text: str, pair: Pair) -> bool:
        """Whether most of the text's letters are unknown to the model."""
        return not text.isascii() and self._protector(pair).unknown_share(text[:2000]) > 0.5

    def _protector(self, pair: Pair) -> Protector:
        return self._protectors[parse(pair.source).script == "Latn"]

    def _sentences(self, block: Marked, pair: Pair, split: str, *, has_lines: bool) -> Iterator[Marked]:
        if split == "none":
            yield block
            return
        for first, last in sentences.lines(block.text, split) if has_lines else [(0, len(block.text))]:
            line = block[first:last]
            for start, end in sentences.sentences(line.text, parse(pair.source).language):
                yield line[start:end]

    def _fits(self, part: Marked, limit: int, room: int) -> bool:
        if len(part.text) > 12 * limit:
            return False
        # Most sentences are too short to be worth counting.
        is_short = isinstance(part.written, str) and len(part.text.encode()) < min(room // 2, 2 * limit)
        return is_short or self._size(standins.without_symbols(part).text) <= limit

    def _size(self, text: str) -> int:
        spans, marks = sum(map(text.count, SPANS)), sum(map(text.count, MARKS))
        prose = self._protectors[False].readable(text.translate(segment.NOT_READ))
        return len(self._tokenizer.encode(prose)) + _STAND_IN_TOKENS * spans + marks
