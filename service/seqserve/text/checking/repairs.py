"""Trying again where a translation fails a check. An attempt is kept only if it has fewer faults."""

from collections.abc import Callable, Generator
from itertools import count
from typing import NamedTuple

import regex

from seqserve.text import steps
from seqserve.text.checking.checks import Checker, Review
from seqserve.text.checking.faults import Edit, Fault, edited
from seqserve.text.marked import UNKNOWN
from seqserve.text.splitting import sentences
from seqserve.text.splitting.placeholders import Masked
from seqserve.text.steps import Beams, Candidates

Attempts = Generator[list[str], list[Candidates], list[Candidates]]

_MIN_WORDS_TO_SPLIT = 20
_MIN_WORDS_TO_SPLIT_AT_CLAUSE = 10
_MAX_WORDS_FOR_BEAMS = 25  # beams cost four translations
_MAX_WORDS_TO_RECASE = 12
_CLAUSE_END = regex.compile(r"[,;:.!?–—] \S|[，、；：。]")
_FIRST_WORD = regex.compile(r"\A[^\p{L}\d]*")
_LENGTH_FAULTS = {Fault.CUT, Fault.EMPTY, Fault.SHORT, Fault.LONG}
# Worst are a missing glossary term and misordered format specifiers; then faults that hide other faults.
_WEIGHTS = {Fault.TERM: 8, Fault.ORDER: 4, Fault.EMPTY: 4, Fault.CUT: 3, Fault.WRONG_LANGUAGE: 3, Fault.ECHO: 3}


class _Reviewed(NamedTuple):
    output: Candidates
    review: Review

    @property
    def cost(self) -> int:
        return sum(_WEIGHTS.get(fault, 1) for fault in self.review.faults)


class Repair:
    """Checks and repairs one sentence's translation. `text` is what the model was given for `masked`."""

    def __init__(self, text: str, masked: Masked, checker: Checker) -> None:
        self._text, self._masked, self._checker = text, masked, checker
        self._terms = checker.terms.find(text) if checker.terms else []

    def run(self, output: Candidates) -> steps.Steps:
        """The best translation that can be had, with its faults."""
        best = self._review(output)
        if not best.review.faults:
            return best.output
        repairable = set(Fault) if self._checker.mode == "repair" else {Fault.TERM}
        if self._checker.is_length_set:
            repairable -= _LENGTH_FAULTS
        untried = list(_STRATEGIES)
        while True:
            faults = repairable.intersection(best.review.faults)
            strategy = next((strategy for repairs_faults, strategy in untried if repairs_faults & faults), None)
            if strategy is None:
                return best.output
            untried = [entry for entry in untried if entry[1] is not strategy]
            for attempt in (yield from strategy(self, best.review)):
                if self._masked.is_carried(attempt.texts[0]) and any(map(str.isalnum, attempt.texts[0])):
                    best = min(best, self._review(attempt), key=lambda reviewed: reviewed.cost)

    def as_good(self, best: Candidates, others: list[str]) -> list[Candidates]:
        """Those of `others` that add no fault to the faults of `best`."""
        whole = (text for text in others if self._masked.is_carried(text) and self._is_alike_in_size(text))
        reviewed = (self._review(Candidates([text])).output for text in whole)
        return [output for output in reviewed if output.faults <= best.faults]

    def _review(self, output: Candidates) -> _Reviewed:
        """Check a translation, and apply the corrections that need no model."""
        repairs, (best, *others) = self._checker.mode == "repair", output.texts
        review = self._checker.review(self._text, best, self._terms)
        if repairs and review.edits:
            best = edited(best, review.edits)
            review = self._checker.review(self._text, best, self._terms)
        if self._checker.mode != "off" and not self._masked.is_in_order(best):
            review.faults.append(Fault.ORDER)
        if not any(map(str.isalnum, best)) and UNKNOWN not in self._text:
            review.faults.append(Fault.EMPTY)
        if Fault.CUT in output.faults:  # that explains whatever it lacks
            review.faults = [Fault.CUT, *(fault for fault in review.faults if fault is Fault.TERM)]
        return _Reviewed(Candidates([best, *others], frozenset(review.faults)), review)

    def _terms_in_source(self, review: Review) -> Attempts:
        """Write the missing terms' translations into the source, since a model mostly copies such words."""
        missing = [Edit(*term) for term in self._terms if Edit(*term) in review.placeholders]
        text = edited(self._text, missing)
        return (yield [text]) if text != self._text else []

    def _placeholders(self, review: Review) -> Attempts:
        if not review.placeholders:
            return []
        wanted = sorted({*review.placeholders, *(Edit(*term) for term in self._terms if Fault.TERM in review.faults)})
        names = (name for number in count(1) if (name := f"X{number}") not in self._text)
        named = {next(names): edit for edit in wanted}
        text = edited(self._text, (_spaced(self._text, edit._replace(text=name)) for name, edit in named.items()))
        pattern = regex.compile(r"(?i)\L<names>(?!\d)", names=named)
        # A sentence that is nothing but terms needs no model.
        [output] = (yield [text]) if regex.search(r"\p{L}", pattern.sub("", text)) else [Candidates([text])]

        def restored(translation: str) -> str:
            result = pattern.sub(lambda name: named[name[0].upper()].text, translation)
            at = len(_FIRST_WORD.findall(translation)[0])
            opens = (
                pattern.match(translation, at) and _opens_with_capital(self._text) and result[at:].split()[0].islower()
            )
            return result[:at] + result[at].upper() + result[at + 1 :] if opens else result

        return [output._replace(texts=list(map(restored, output.texts)))]

    def _around_terms(self, review: Review) -> Attempts:
        """Translate the pieces between the terms separately. That reads worse, but cannot lose a term."""
        ends = [0, *(edge for term in self._terms for edge in term[:2]), len(self._text)]
        pieces = [self._text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]
        worded = {index: piece.strip() for index, piece in enumerate(pieces) if regex.search(r"\p{L}", piece)}
        outputs = (yield list(worded.values())) if worded else []
        for (index, words), output in zip(worded.items(), outputs, strict=True):
            pieces[index] = pieces[index].replace(words, sentences.as_piece(output.texts[0], words))
        terms = [term.translation for term in self._terms]
        return [Candidates(["".join(piece + term for piece, term in zip(pieces, [*terms, ""], strict=True))])]

    def _recased(self, review: Review) -> Attempts:
        """Retry a title or a label as a sentence and in lower case, which a model is less likely to copy."""
        text = self._text
        if len(text.split()) > _MAX_WORDS_TO_RECASE:
            return []
        recased = self._checker.lexicon.recased(text)
        variants = [recased, recased + "." * recased[-1].isalnum(), recased[0].lower() + recased[1:]]
        if not (asked := [variant for variant in dict.fromkeys(variants) if variant != text]):
            return []
        outputs = yield asked
        outputs = [each for each in outputs if self._is_alike_in_size(each.texts[0])]
        return [each._replace(texts=[_like(own, text) for own in each.texts]) for each in outputs]

    def _halves(self, review: Review) -> Attempts:
        text = self._text
        words = self._checker.source.size(text) / 5 if " " not in text else len(text.split())
        if words < (_MIN_WORDS_TO_SPLIT_AT_CLAUSE if _CLAUSE_END.search(text) else _MIN_WORDS_TO_SPLIT):
            return []
        pieces = [text[start:end] for start, end in sentences.clauses(text, len, len(text) * 3 // 4)]
        outputs = yield [piece.strip() for piece in pieces]
        fitted: list[Candidates] = []
        for piece, output in zip(pieces, outputs, strict=True):
            is_last = len(fitted) == len(pieces) - 1
            texts = [sentences.as_piece(own, piece.strip(), goes_on=not is_last) for own in output.texts]
            fitted.append(output._replace(texts=[own + " " * (not is_last and own[-1:] < "\u3000") for own in texts]))
        return [steps.join(fitted)]

    def _beams(self, review: Review) -> Attempts:
        """Retry with beam search; but not a word or two that was copied, whose other beams are guesses."""
        words = len(self._text.split())
        if words > _MAX_WORDS_FOR_BEAMS or (Fault.ECHO in review.faults and words < 3):
            return []
        [output] = yield [Beams(self._text)]
        return [output._replace(texts=[text]) for text in output.texts if self._is_alike_in_size(text)]

    def _is_alike_in_size(self, translation: str) -> bool:
        """A stricter test of length for retries, since dropping words is an easy way to pass the other checks."""
        size, written = self._checker.source.size(self._text), self._checker.target.size(translation)
        return 0.7 * size - 4 <= written <= 1.6 * size + 12


# For each set of faults, what to try, in order.
_STRATEGIES: list[tuple[set[Fault], Callable[[Repair, Review], Attempts]]] = [
    (_LENGTH_FAULTS, Repair._halves),
    ({Fault.TERM}, Repair._terms_in_source),
    ({Fault.TERM, Fault.NUMBER, Fault.CURRENCY, Fault.UNIT}, Repair._placeholders),
    ({Fault.ECHO, Fault.WRONG_LANGUAGE}, Repair._recased),
    ({Fault.NUMBER, Fault.CURRENCY, Fault.WRONG_LANGUAGE}, Repair._halves),
    (set(Fault) - {Fault.TERM, Fault.CUT, Fault.UNKNOWN_TOKEN}, Repair._beams),
    ({Fault.TERM}, Repair._around_terms),
]


def _spaced(text: str, edit: Edit) -> Edit:
    """A placeholder token must not run into a word."""
    before, after = text[edit.start - 1 : edit.start].isalnum(), text[edit.end : edit.end + 1].isalnum()
    return edit._replace(text=" " * before + edit.text + " " * after)


def _opens_with_capital(text: str) -> bool:
    return _FIRST_WORD.sub("", text)[:1].isupper()


def _like(translation: str, text: str) -> str:
    """With the first capital of `text`, and no full stop where that has none."""
    translation = translation if text.endswith(".") else translation.removesuffix(".")
    return translation[:1].upper() + translation[1:] if text[0].isupper() else translation
