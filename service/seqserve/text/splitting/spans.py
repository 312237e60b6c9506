"""Finding what a model would lose or damage: placeholders, links, emoji, and characters that it does not know."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

from seqserve.text.checking.lexicon import Lexicon
from seqserve.text.marked import (
    ACCELERATOR,
    CLOSE,
    EMOJI,
    MARKS,
    OPEN,
    POINT,
    SPAN,
    SPANS,
    UNKNOWN,
    UNSPACED,
    Marked,
    single_spaced,
)
from seqserve.text.splitting import normalize
from seqserve.text.tokenizers import Tokenizer

# Each pattern is anchored or bounded, so that a search takes linear time on any text.
_STOP = rf"""\s<>"“”„«»，。、；：！？（）「」{SPANS}{MARKS}"""
_LINK_PART = rf"(?:[^{_STOP}()\[\]]|\([^{_STOP}()]{{0,200}}\)|\[[^{_STOP}\[\]]{{0,200}}\])"
_LINK_REST = rf"{_LINK_PART}*(?<![.,;:!?'’*…])"
_INSIDE = rf"[^\n\r{MARKS}]"
_DOMAINS = "com|org|net|edu|gov|int|info|io|ai|app|dev|co|eu|uk|de|fr|ro|ru|cn|jp|br|ch|ca|nl|es"
_EXTENSIONS = (
    "txt|md|rst|pdf|docx?|xlsx?|pptx?|csv|tsv|json|ya?ml|toml|ini|cfg|conf|xml|html?|css|jsx?|tsx?|py|rb|go|rs|java|"
    "cpp|php|sh|sql|log|exe|dll|zip|tar|gz|png|jpe?g|gif|svg|mp[34]"
)


def _braces(depth: int) -> str:
    inner = f"|{_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{(?:[^{{}}\n\r{MARKS}]++{inner})*+\}}"


_PATTERNS = [
    rf"(?<!`)(?P<ticks>`{{1,3}})[^`\n\r{MARKS}]{{1,300}}(?P=ticks)",
    # Links, addresses and paths.
    rf"(?<![a-zA-Z0-9+])(?:[a-zA-Z][a-zA-Z0-9+]{{1,20}}://|www\.|mailto:|tel:(?=[+\d])|data:(?=\w+/)){_LINK_REST}",
    rf"(?<![\w.+%'-])\w[\w.+%'-]{{0,63}}+@[^\W{UNSPACED}][\w-]{{0,62}}(?:\.[a-zA-Z0-9-]+)*",
    rf"(?<![\w.-])(?:[\w-]{{1,63}}+\.){{1,8}}(?:{_DOMAINS})\b(?:(?::\d+)?[/?](?=\w){_LINK_REST})?",
    r"(?<!\w)[a-zA-Z]:\\(?:[\w.()$-]++(?:[ ][\w.()-]++){0,3}\\)*+(?:[\w.$*-]*[\w*])?",
    rf"(?<![\w/.~\\])(?:\\\\|~/|\.{{1,2}}[/\\]|/)(?=[\w.]){_LINK_REST}",
    rf"(?<![\w./\\-])[\w./\\-]{{0,200}}\.(?:{_EXTENSIONS})\b(?::\d+)*",
    r"(?<![\w./-])(?=[a-z.])(?:[\w.-]{1,60}+/){2,}+(?:[\w.-]*\w)?",
    # Placeholders: nested braces, printf, shell and Windows variables, tags, escapes and the like.
    "[$#%]?" + _braces(4),
    rf"<%{_INSIDE}{{0,200}}?%>|<\?{_INSIDE}{{0,200}}?\?>|<!--{_INSIDE}{{0,200}}?-->|\[\[{_INSIDE}{{1,100}}?\]\]",
    r"%[A-Za-z_]\w{1,60}%|\$[A-Za-z_]\w{0,60}\$",
    r"(?<!\d)%(?:\d+\$|\(\w+\)|<\w+>)?[-+#0]?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:(?:ll?|hh?|z)?[diuxXfeEgGscpqvrn@]|%|(?<=\d))",
    r"\$\([^()\n]{1,100}\)|\$[A-Za-z_]\w*",
    rf"<[/|]?(?:[A-Za-z_][^<>\n\r{MARKS}]{{0,300}}|\d+/?)>|&(?:[A-Za-z]\w{{1,30}}|#\d+|#x[0-9a-fA-F]+);",
    r"\[[A-Z][A-Z0-9_]{1,40}\]|\\(?:u[0-9a-fA-F]{4}|[nrt])",
    r"(?<![\w:]):[a-z][\w+-]{0,40}+:?|(?<![\w@#&])[@#][^\W\d]\w*|(?<![\w-])--[a-z][\w-]*",
    r"(?<!\w)(?:_*[a-zA-Z0-9]++(?:_++[a-zA-Z0-9]++)+_*|__[a-zA-Z0-9]+__)(?!\w)",
    r"(?<![\w-])(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?=[a-f]*+\d)[0-9a-f]{12,}+)\b",
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}\b",
    rf"(?<![^\W{UNSPACED}])[^\W{UNSPACED}]{{64,}}",
    r"\p{M}{32,}+",  # normalising so many takes quadratic time
]
# Not \X, which counts all the flags before each flag.
_JOINED = r"[\p{Grapheme_Extend}\p{Mc}\p{Emoji_Modifier}\u200d]*+"
_EMOJI = (
    rf"(?:(?:[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Emoji_Modifier}}]|[\d#*]\ufe0f?\u20e3){_JOINED})++"
    r"|(?<!\S)(?:[:;]-?[()DP]|<3)(?![^\s.,!?])"
)
_POINT = r"\x1b\[[\d;]{0,40}[mK]|[[\p{Cf}\p{Cc}]--[\s\xad\u200c\u200d]]+|(?<=\w)[®™]\ufe0f?"
# Markdown's links and emphasis, whose two ends are treated like an element's tags.
_MARKDOWN = [
    regex.compile(r"(!?\[)[^\[\]\n]{1,300}+(\]\([^()\n]{1,300}+\))"),
    regex.compile(r"(?<![\w*~])(\*{1,3}+|_{1,2}+|~~)(?=\S)[^*_~\n]{1,1000}+(?<=\S)(\1)(?![\w*~])"),
]
# No pattern above can match a text without one of these, and most sentences have none.
# It begins with one character class, which `re` scans for quickly; each branch then looks back at that character.
_SPAN_SIGN = re.compile(
    r"""[^a-zA-Z ,?!'’‘"“”()\n–—£€](?:"""
    r"(?<![\w.;:%$-])|(?<=[_\u2139])|(?<=\.)(?:[a-z]|\d+\.\d)|(?<=www\.)|(?<=;)-?[()DP]|(?<=:)(?! )"
    r"|(?<=%)(?:(?<!\d%)|(?![ ,.]))|(?<=\$)(?!\d)|(?<=-)-)"
)
_MIN_HASH_CHARS, _MIN_OPAQUE_WORD_CHARS = 12, 64
_LONG_WORD = re.compile(rf"[0-9a-fA-F]{{{_MIN_HASH_CHARS}}}|\w{{{_MIN_OPAQUE_WORD_CHARS}}}")
_LINE = regex.compile(r"[^\n]++")

_MAX_SPACED_SPAN_CHARS = 1000

_WORD = regex.compile(rf"(?V1)[\w\p{{No}}\xad--{UNSPACED}]+(?:['’][\w--{UNSPACED}]+)*|(?s:.){_JOINED}")
_OPENS = regex.compile(r"(?<=\A|[\n.!?]\W{0,3})")
_SURROGATE = regex.compile(r"\p{Cs}")
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--\p{Latin}--\p{Common}]")
_PLAIN_FORMS = {"'": "‘’‚‛ʼ", '"': "“”„‟«»", "-": "‐‑‒–—―−", "...": "…"}
_CATEGORIES_DAMAGED_BY_NFKC = ("No", "Nl", "So", "Sk", "Sm", "Lm")  # where normalising is damage: 10² is not 102


class Protector:
    """Knows one model's characters and special tokens.

    With `latin_only` it takes every other script as unknown: a few Cyrillic letters in a vocabulary are not Russian.
    """

    def __init__(self, tokenizer: Tokenizer, lexicon: Lexicon, latin_only: bool) -> None:
        self._tokenizer, self._lexicon, self._latin_only = tokenizer, lexicon, latin_only
        self.unknown = tokenizer.unknown if tokenizer.is_word_list else ""  # what a translation has for that token
        self._knows = lru_cache(maxsize=1 << 16)(self._round_trips)
        # A model that lacks curly quotes reads "don’t" well enough with a straight one.
        self._plain = {
            ord(own): plain for plain, forms in _PLAIN_FORMS.items() for own in forms if not self._knows(own)
        }
        self._plain[0xAD] = ""
        safe_ascii = "".join(filter(self._is_safe, map(chr, range(0x20, 0x7F))))
        self._doubtful = re.compile(f"[^{re.escape(safe_ascii)}]")
        special = [token for token in tokenizer.special_tokens() if not token.isalpha()]
        patterns = [*_PATTERNS, r"\L<special>"] if special else _PATTERNS
        self._pattern = regex.compile(
            f"(?P<point>{_POINT})|(?P<emoji>{_EMOJI})|{'|'.join(patterns)}",
            regex.V1,
            special=special,
            ignore_unused=True,
        )

    def mark(self, marked: Marked) -> Marked:
        """Shrink everything that must come back exactly."""
        if _may_have_span(marked.text):
            marked = normalize.before_protecting(marked, self._lexicon.pieces)
            marked = marked.shrink(
                (*match.span(), POINT if match["point"] else EMOJI if match["emoji"] else SPAN)
                for line in _LINE.finditer(marked.text)  # no pattern crosses a line, and they are slow
                if _may_have_span(line[0])
                for match in self._pattern.finditer(marked.text, *line.span())
            )
            if SPAN in marked.text:
                marked = normalize.pair_tags(marked)
            for pattern in _MARKDOWN:
                pairs = pattern.finditer(marked.text)
                marked = marked.shrink(end for pair in pairs for end in ((*pair.span(1), OPEN), (*pair.span(2), CLOSE)))
        doubtful = {each for each in self._doubtful.findall(marked.text) if not self._is_safe(each)}
        if doubtful or self._tokenizer.is_word_list:
            marked = marked.shrink(self._unknown_words(marked.text, doubtful))
        return marked

    def without_spans(self, text: str) -> str:
        """The text with a placeholder token for each span, whatever characters the model knows."""
        return self._pattern.sub(lambda span: "" if span["point"] else " X1 ", text) if _may_have_span(text) else text

    def span_end(self, text: str, start: int, at: int) -> int:
        """The end of the span that `at` is inside, in a text that is marked from `start` on; or else `at`."""
        for match in self._pattern.finditer(text, start, at + _MAX_SPACED_SPAN_CHARS):
            if match.end() > at:
                whole = match.start() < at and self._pattern.match(text, match.start())
                return max(whole.end(), at) if whole else at
        return at

    def readable(self, prose: str) -> str:
        """The prose as the model should be given it."""
        if not prose.isascii():
            prose = unicodedata.normalize("NFC", prose).translate(self._plain)
        return single_spaced(prose)

    def unknown_share(self, text: str) -> float:
        letters = list(filter(str.isalpha, text))
        return 1 - sum(map(self._knows, letters)) / len(letters) if letters else 0

    def _unknown_words(self, text: str, doubtful: set[str]) -> Iterator[tuple[int, int, str]]:
        whole_words = self._tokenizer.is_word_list
        for word in _WORD.finditer(text):
            if whole_words or not doubtful.isdisjoint(word[0]):
                units = [self.readable(word[0])] if whole_words else self.readable(word[0])
                if not all(map(self._is_safe, units)) and word[0][0] not in SPANS + MARKS and not word[0].isspace():
                    yield *word.span(), UNKNOWN if self._is_ordinary(word[0], text, word.start()) else SPAN

    def _is_ordinary(self, word: str, text: str, start: int) -> bool:
        """Whether it should have been translated, as a name, a symbol or a foreign word need not be."""
        if not word.isalpha() or (self._latin_only and _OTHER_SCRIPT.search(word)):
            return False
        return (word.islower() and len(word) > 1) or (self._tokenizer.is_word_list and bool(_OPENS.match(text, start)))

    def _is_safe(self, unit: str) -> bool:
        return unit in SPANS + MARKS + ACCELERATOR + "\u200c\u200d" or unit.isspace() or self._knows(unit)

    def _round_trips(self, unit: str) -> bool:
        if _SURROGATE.search(unit) or (self._latin_only and _OTHER_SCRIPT.search(unit)):
            return False
        back = self._tokenizer.read_back(unit).casefold()
        if back == unit.casefold():
            return True
        harmless = (
            len(unit) == 1 and unicodedata.category(unit) not in _CATEGORIES_DAMAGED_BY_NFKC and not _is_styled(unit)
        )
        return harmless and back == unicodedata.normalize("NFKC", unit).casefold().strip()


def _may_have_span(text: str) -> bool:
    if _SPAN_SIGN.search(text):
        return True
    return any(map(_LONG_WORD.search, [word for word in text.split(" ") if len(word) >= _MIN_HASH_CHARS]))


def _is_styled(character: str) -> bool:
    return unicodedata.decomposition(character).startswith(("<font>", "<super>", "<sub>"))
