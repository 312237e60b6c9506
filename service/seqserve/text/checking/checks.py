"""Comparing a sentence with its translation. Both have placeholder tokens for their protected spans.

Every sentence is checked, so each check first rules out most of them with a cheap test.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from seqserve.text import detection, glossary
from seqserve.text.checking import amounts
from seqserve.text.checking.faults import Edit, Fault
from seqserve.text.checking.lexicon import Lexicon
from seqserve.text.checking.locales import Locale
from seqserve.text.detection import WORD
from seqserve.text.glossary import Term, Terms
from seqserve.text.marked import UNKNOWN

Mode = Literal["repair", "warn", "off"]

_DIGIT = re.compile(r"\d")
_PLACEHOLDER = re.compile(r"\bX\d+")
_LONG_WORD = re.compile(r"[^\W\d]{4}")
_MIN_MEASURED_CHARS = 30  # characters of English; shorter sentences differ too much between languages
_MIN_LENGTH_RATIO = {True: 0.62, False: 0.5}  # of the source's size, by whether both are in Latin letters
_MIN_LABEL_CHARS, _MIN_LABEL_RATIO = 20, 1 / 3  # the same for a shorter text, between languages in Latin letters
_MAX_LENGTH_RATIO = 2.2
_MIN_BROKEN_OFF_CHARS = 200  # a model may stop in the middle of so long a sentence, where its training texts were cut
_SURE_PROBABILITY = 0.8
_LIKELY_PROBABILITY = 0.2  # enough for the request's own source or target language
_MIN_ODDS = 50  # of the detected language against the expected one


@dataclass(slots=True)
class Review:
    """What is wrong with one translation, a fault for each instance."""

    faults: list[Fault] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)  # of the translation, which put faults right
    placeholders: list[Edit] = field(default_factory=list)  # ranges of the source, with what the translation must have


@dataclass(slots=True)
class Checker:
    """The checks for one text. A glossary's terms are checked in every mode, since the request asks for them."""

    mode: Mode
    source: Locale
    target: Locale
    lexicon: Lexicon
    terms: Terms | None = None
    expects_target: bool = False  # the text as a whole is in the target language
    is_length_set: bool = False  # the request limits the length, so faults of length are not repaired

    def misplaced(self, text: str) -> Fault | None:
        """ALREADY or FOREIGN, for a sentence that is not in the source language."""
        source, target = self.source.language, self.target.language
        if (self.mode == "off" and not self.expects_target) or source == target or not detection.knows(source):
            return None
        if detection.is_plainly(source, detection.words(text), target):
            return None
        prose = _PLACEHOLDER.sub("", text) if "X" in text else text
        if not self.expects_target and detection.likeliest(prose) == source:
            return None
        found = detection.likelihoods(prose)
        language, likelihood = next(iter(found.items()))
        if self.expects_target and found.get(target, 0) > max(found[source], likelihood / _MIN_ODDS):
            return Fault.ALREADY
        if likelihood < _MIN_ODDS * found[source] or self._is_names(text):
            return None
        if language == target and likelihood > _LIKELY_PROBABILITY:
            return Fault.ALREADY
        return Fault.FOREIGN if likelihood > _SURE_PROBABILITY else None

    def review(self, text: str, output: str, terms: list[Term]) -> Review:
        """Compare `text` with its translation `output`. `terms` are the glossary's matches in `text`."""
        review = Review()
        for term in terms:
            if not glossary.is_used(term.translation, output, sum(other[2] == term[2] for other in terms)):
                review.faults.append(Fault.TERM)
                review.placeholders.append(Edit(*term))
        if self.mode == "off":
            return review
        if UNKNOWN in output:
            review.faults += [Fault.UNKNOWN_TOKEN] * (output.count(UNKNOWN) - text.count(UNKNOWN))
        if ("://" in output or "www." in output) and not ("://" in text or "www." in text):
            review.faults.append(Fault.ADDRESS)
        own, written = detection.words(text), detection.words(output)
        review.faults += self._language_faults(text, output, own, written, terms)
        review.faults += self._length_faults(text, output)
        swapped = amounts.swapped_words(own, written, text, output, self.source, self.target)
        if _DIGIT.search(text) or _DIGIT.search(output):
            compared = amounts.Amounts(text, output, self.source, self.target)
            review.faults += compared.faults
            review.edits += compared.edits
            review.placeholders += compared.placeholders()
        review.faults += [fault for fault in swapped if fault not in review.faults]
        return review

    def _language_faults(
        self, text: str, output: str, own: set[str], written: set[str], terms: list[Term]
    ) -> Iterator[Fault]:
        source, target = self.source.language, self.target.language
        if source == target:
            return
        if own <= written:
            kept = {word for term in terms for word in detection.words(term.translation)}
            words = (word for word in WORD.findall(text) if word[1:] and word.lower() not in kept)
            if any(map(self.lexicon.is_word, words)):
                yield Fault.ECHO
                return
        if own != written and detection.knows(target) and not detection.is_plainly(target, written, source):
            # Names are the same in every language.
            names = {word for word in WORD.findall(text) if word[0].isupper()} | {"X"}
            prose = WORD.sub(lambda word: "" if word[0] in names else word[0], output)
            if detection.likeliest(prose) == target:
                return
            found = detection.likelihoods(prose)
            language, likelihood = next(iter(found.items()))
            if likelihood > max(
                _LIKELY_PROBABILITY if language == source else _SURE_PROBABILITY, _MIN_ODDS * found[target]
            ):
                yield Fault.WRONG_LANGUAGE

    def _length_faults(self, text: str, output: str) -> Iterator[Fault]:
        size, written = self.source.size(text), self.target.size(output)
        is_latin = self.source.is_latin and self.target.is_latin
        if (
            (size >= _MIN_MEASURED_CHARS and written < size * _MIN_LENGTH_RATIO[is_latin])
            or (is_latin and size >= _MIN_LABEL_CHARS and written < size * _MIN_LABEL_RATIO)
            or (is_latin and size >= _MIN_BROKEN_OFF_CHARS and text[-1] in ".!?" and output[-1:].isalpha())
        ):
            yield Fault.SHORT
        elif "X" in output and _LONG_WORD.search(text) and not WORD.search(_PLACEHOLDER.sub("", output)):
            yield Fault.SHORT  # only the placeholder tokens are left
        elif written > size * _MAX_LENGTH_RATIO + _MIN_MEASURED_CHARS:
            yield Fault.LONG

    def _is_names(self, text: str) -> bool:
        """Whether the only words that are not capitalised are the source language's, as in a list of names."""
        words = {word for word in WORD.findall(text) if word.islower()}
        return bool(words) and detection.is_plainly(self.source.language, words, self.target.language)
