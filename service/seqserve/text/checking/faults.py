"""What can be wrong with a segment's translation, and how a reply says so."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from seqserve.contracts.schema import Flag


class Fault(Enum):
    """Each has its flag, and a sentence in which {} is the segments' numbers. No sentence quotes a text."""

    CUT = (
        "length",
        "The translation of {} was cut at its length limit; raise max_new_tokens, "
        "or try num_beams if it repeats itself.",
    )
    EMPTY = (
        "length",
        "The translation of {} was empty, so the source stands in its place; rephrase it, or try num_beams.",
    )
    SHORT = "length", "The translation of {} is far shorter than its source or breaks off; check it for a lost clause."
    LONG = "length", "The translation of {} is far longer than its source; check it for invented or repeated words."
    NUMBER = "number", "The translation of {} has lost, changed or added a number; check it against the source."
    SEPARATORS = "number", "The translation of {} writes an amount with the source language's separators; change them."
    CURRENCY = "currency", "The translation of {} has lost, changed or added a currency; check it against the source."
    UNIT = "unit", "The translation of {} has another unit than its source; check it against the source."
    UNKNOWN_TOKEN = "unknown_token", "The translation of {} lacks a letter or word that the model cannot write; add it."
    UNKNOWN_WORD = "unknown_token", "The model cannot read a word of {}, and left it as it is; translate that word."
    ECHO = "untranslated", "The model left {} untranslated; ignore this if it is the same in both languages."
    WRONG_LANGUAGE = "language", "The translation of {} does not seem to be in the target language; check it."
    ALREADY = "language", "The text of {} seems to be in the target language already, and was left as it is."
    FOREIGN = "language", "The text of {} does not seem to be in the source language; check its translation."
    ORDER = "placeholder", "The translation of {} has its unnumbered placeholders in another order; number them."
    ADDRESS = "placeholder", "The translation of {} has a web address that its source lacks; check it for invention."
    PLACEMENT = "markup", "The translation of {} may have a link or an emphasis on the wrong words; check its tags."
    TERM = "glossary", "The translation of {} lacks a term of the glossary; add it."

    __hash__ = object.__hash__  # Enum's own is written in Python, and every segment looks faults up

    @property
    def flag(self) -> Flag:
        return self.value[0]

    def warning(self, segments: str) -> str:
        return self.value[1].format(segments)


def flags(faults: Iterable[Fault]) -> list[Flag]:
    """Each once, in a fixed order."""
    found = set(faults)
    return list(dict.fromkeys(fault.flag for fault in Fault if fault in found))


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Of two edits that overlap, the later is left out."""
    parts, done = [], 0
    for edit in sorted(edits):
        if edit.start >= done:
            parts += [text[done : edit.start], edit.text]
            done = edit.end
    return "".join([*parts, text[done:]])
