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
from seqserve.text.splitting.standins import Masked
from seqserve.text.steps import Beams, Output

Attempts = Generator[list[str], list[Output], list[Output]]

_WORDS_TO_HALVE = 20
_WORDS_IN_TWO_CLAUSES = 10
_MOST_WORDS_FOR_BEAMS = 25  # beams cost four translations
_MOST_WORDS_TO_RECASE = 12
_CLAUSE_END = regex.compile(r"[,;:.!?–—] \S|[，、；：。]")
_FIRST_WORD = regex.compile(r"\A[^\p{L}\d]*")
_OF_LENGTH = {Fault.CUT, Fault.EMPTY, Fault.SHORT, Fault.LONG}
# A user asked for the terms, and a program fails on placeholders. Faults of length hide others.
_WEIGHTS = {Fault.TERM: 8, Fault.ORDER: 4, Fault.EMPTY: 4, Fault.CUT: 3, Fault.WRONG_LANGUAGE: 3, Fault.ECHO: 3}


class _Judged(NamedTuple):
    output: Output
    review: Review

    @property
    def cost(self) -> int:
        return sum(_WEIGHTS.get(fault, 1) for fault in self.review.faults)


class Repair:
    """Of one sentence. `text` is what the model was given for `masked`."""

    def __init__(self, text: str, masked: Masked, checker: Checker) -> None:
        self._text, self._masked, self._checker = text, masked, checker
        self._terms = checker.terms.find(text) if checker.terms else []

    def run(self, output: Output) -> steps.Steps:
        """The best translation that can be had, with its faults."""
        best = self._judge(output)
        if not best.review.faults:
            return best.output
        curable = set(Fault) if self._checker.mode == "repair" else {Fault.TERM}
        if self._checker.is_length_set:
            curable -= _OF_LENGTH
        untried = list(_STRATEGIES)
        while True:
            faults = curable.intersection(best.review.faults)
            strategy = next((strategy for cures, strategy in untried if cures & faults), None)
            if strategy is None:
                return best.output
            untried = [entry for entry in untried if entry[1] is not strategy]
            for attempt in (yield from strategy(self, best.review)):
                if self._masked.is_carried(attempt.texts[0]) and any(map(str.isalnum, attempt.texts[0])):
                    best = min(best, self._judge(attempt), key=lambda judged: judged.cost)

    def as_good(self, best: Output, others: list[str]) -> list[Output]:
        """Those of some other translations that have no fault which the best lacks."""
        whole = (text for text in others if self._masked.is_carried(text) and self._is_alike_in_size(text))
        judged = (self._judge(Output([text])).output for text in whole)
        return [output for output in judged if output.faults <= best.faults]

    def _judge(self, output: Output) -> _Judged:
        """With what can be put right without the model."""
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
        return _Judged(Output([best, *others], frozenset(review.faults)), review)

    def _terms_in_source(self, review: Review) -> Attempts:
        """A model mostly copies a word of the target language, and fits the sentence to it."""
        missing = [Edit(*term) for term in self._terms if Edit(*term) in review.stand_ins]
        text = edited(self._text, missing)
        return (yield [text]) if text != self._text else []

    def _stand_ins(self, review: Review) -> Attempts:
        if not review.stand_ins:
            return []
        wanted = sorted({*review.stand_ins, *(Edit(*term) for term in self._terms if Fault.TERM in review.faults)})
        names = (name for number in count(1) if (name := f"X{number}") not in self._text)
        named = {next(names): edit for edit in wanted}
        text = edited(self._text, (_spaced(self._text, edit._replace(text=name)) for name, edit in named.items()))
        pattern = regex.compile(r"(?i)\L<names>(?!\d)", names=named)
        # A sentence that is nothing but terms needs no model.
        [output] = (yield [text]) if regex.search(r"\p{L}", pattern.sub("", text)) else [Output([text])]

        def restored(translation: str) -> str:
            result = pattern.sub(lambda name: named[name[0].upper()].text, translation)
            at = len(_FIRST_WORD.findall(translation)[0])
            opens = (
                pattern.match(translation, at) and _opens_with_capital(self._text) and result[at:].split()[0].islower()
            )
            return result[:at] + result[at].upper() + result[at + 1 :] if opens else result

        return [output._replace(texts=list(map(restored, output.texts)))]

    def _around_terms(self, review: Review) -> Attempts:
        """The words between the terms, piece by piece, which reads worse and cannot lose one."""
        ends = [0, *(edge for term in self._terms for edge in term[:2]), len(self._text)]
        pieces = [self._text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]
        worded = {index: piece.strip() for index, piece in enumerate(pieces) if regex.search(r"\p{L}", piece)}
        outputs = (yield list(worded.values())) if worded else []
        for (index, words), output in zip(worded.items(), outputs, strict=True):
            pieces[index] = pieces[index].replace(words, sentences.as_piece(output.texts[0], words))
        terms = [term.translation for term in self._terms]
        return [Output(["".join(piece + term for piece, term in zip(pieces, [*terms, ""], strict=True))])]

    def _recased(self, review: Review) -> Attempts:
        """A model that copies a title or a label often translates it as a sentence, or in lower case."""
        text = self._text
        if len(text.split()) > _MOST_WORDS_TO_RECASE:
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
        if words < (_WORDS_IN_TWO_CLAUSES if _CLAUSE_END.search(text) else _WORDS_TO_HALVE):
            return []
        pieces = [text[start:end] for start, end in sentences.clauses(text, len, len(text) * 3 // 4)]
        outputs = yield [piece.strip() for piece in pieces]
        fitted: list[Output] = []
        for piece, output in zip(pieces, outputs, strict=True):
            is_last = len(fitted) == len(pieces) - 1
            texts = [sentences.as_piece(own, piece.strip(), goes_on=not is_last) for own in output.texts]
            fitted.append(output._replace(texts=[own + " " * (not is_last and own[-1:] < "\u3000") for own in texts]))
        return [steps.join(fitted)]

    def _beams(self, review: Review) -> Attempts:
        """The other beams for a word or two are no better than guesses."""
        words = len(self._text.split())
        if words > _MOST_WORDS_FOR_BEAMS or (Fault.ECHO in review.faults and words < 3):
            return []
        [output] = yield [Beams(self._text)]
        return [output._replace(texts=[text]) for text in output.texts if self._is_alike_in_size(text)]

    def _is_alike_in_size(self, translation: str) -> bool:
        """A second attempt is held to more than the first, since it is chosen for passing the checks."""
        size, written = self._checker.source.size(self._text), self._checker.target.size(translation)
        return 0.7 * size - 4 <= written <= 1.6 * size + 12


# For each set of faults, what to try, in order.
_STRATEGIES: list[tuple[set[Fault], Callable[[Repair, Review], Attempts]]] = [
    (_OF_LENGTH, Repair._halves),
    ({Fault.TERM}, Repair._terms_in_source),
    ({Fault.TERM, Fault.NUMBER, Fault.CURRENCY, Fault.UNIT}, Repair._stand_ins),
    ({Fault.ECHO, Fault.WRONG_LANGUAGE}, Repair._recased),
    ({Fault.NUMBER, Fault.CURRENCY, Fault.WRONG_LANGUAGE}, Repair._halves),
    (set(Fault) - {Fault.TERM, Fault.CUT, Fault.UNKNOWN_TOKEN}, Repair._beams),
    ({Fault.TERM}, Repair._around_terms),
]


def _spaced(text: str, edit: Edit) -> Edit:
    """A stand-in must not run into a word."""
    before, after = text[edit.start - 1 : edit.start].isalnum(), text[edit.end : edit.end + 1].isalnum()
    return edit._replace(text=" " * before + edit.text + " " * after)


def _opens_with_capital(text: str) -> bool:
    return _FIRST_WORD.sub("", text)[:1].isupper()


def _like(translation: str, text: str) -> str:
    """With the first capital of `text`, and no full stop where that has none."""
    translation = translation if text.endswith(".") else translation.removesuffix(".")
    return translation[:1].upper() + translation[1:] if text[0].isupper() else translation
