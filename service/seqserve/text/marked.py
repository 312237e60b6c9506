"""Text in which each piece of markup is replaced by one marker character, with the original of every character."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex

# Unicode keeps these code points for a program's own use.
SPAN = "\ufdd0"  # a protected span that acts as a word: a variable, a link, an image
EMOJI = "\ufdd1"  # a span that is hidden from the model at either end of a sentence
OPEN = "\ufdd2"  # an inline element's start tag
CLOSE = "\ufdd3"
POINT = "\ufdd4"  # attached to a word and hidden from the model: a comment, a footnote number, a direction mark
UNKNOWN = "\ufdd5"  # a span that is a word which the model lacks; in a model's own text, its unknown token
MESSAGE = "\ufdd6"  # a span with prose of its own inside: ICU's plural or select
ACCELERATOR = "\ufdd7"  # the & or _ before a menu's shortcut letter

SPANS = SPAN + EMOJI + UNKNOWN + MESSAGE
MARKS = OPEN + CLOSE + POINT
LINE_BREAKS = "\n\r\v\f\x85\u2028\u2029"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # scripts that run words together

_RESERVED = re.compile(f"[{SPANS}{MARKS}{ACCELERATOR}]")
_TAG = re.compile(f"[{OPEN}{CLOSE}]")
_TAG_NAME = regex.compile(r"(?<=\A</?)[^\s/>]+")  # Markdown's have none


@dataclass(slots=True, unsafe_hash=True)  # not frozen, which would make each of its many slices slower to build
class Marked:
    text: str
    written: Sequence[str]  # for each character of `text`, what stands for it in the document

    @classmethod
    def of(cls, text: str) -> "Marked":
        return cls(text if text.isascii() else _RESERVED.sub(SPAN, text), text)

    @classmethod
    def join(cls, parts: Iterable["Marked"]) -> "Marked":
        text: list[str] = []
        written: list[str] = []
        for part in parts:
            text.append(part.text)
            written += part.written
        return cls("".join(text), written)

    def __getitem__(self, part: slice) -> "Marked":
        return Marked(self.text[part], self.written[part])

    def __str__(self) -> str:
        return self.written if isinstance(self.written, str) else "".join(self.written)

    def shrink(self, ranges: Iterable[tuple[int, int, str]]) -> "Marked":
        """Put one character in the place of each (start, end, character). The ranges are in order and apart."""
        text: list[str] = []
        written: list[str] = []
        done = 0
        for start, end, character in ranges:
            text += [self.text[done:start], character]
            written += self.written[done:start]
            span = self.written[start:end]
            written.append(span if isinstance(span, str) else "".join(span))
            done = end
        return Marked("".join([*text, self.text[done:]]), [*written, *self.written[done:]]) if text else self

    def elements(self) -> dict[int, int]:
        """From each start tag's position to its end tag's, where the two nest properly."""
        ends: dict[int, int] = {}
        opened: list[tuple[int, str]] = []
        for tag in _TAG.finditer(self.text) if OPEN in self.text else ():
            name = "".join(_TAG_NAME.findall(self.written[tag.start()])).lower()
            if tag[0] == OPEN:
                opened.append((tag.start(), name))
            elif opened and opened[-1][1] == name:
                ends[opened.pop()[0]] = tag.start()
            else:
                opened.clear()
        return ends


def single_spaced(text: str) -> str:
    """The text with one space between its words, and none at its ends."""
    is_so = text.isprintable() and "  " not in text and text.strip() == text  # no other white space is printable
    return text if is_so else " ".join(text.split())
