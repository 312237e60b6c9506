"""The numbers of a summary that its source lacks."""

from collections.abc import Iterable
from decimal import Decimal

import regex

from seqserve.contracts.cancellation import checkpoint
from seqserve.text.checking import locales, quantities
from seqserve.text.checking.locales import Locale
from seqserve.text.checking.quantities import Quantity

_DIGIT = regex.compile(r"\d")
_NOT_LETTERS = regex.compile(r"\P{L}+")
_MAX_SPELT_NUMBER = 1_000_000


def invented(summary: str, source: Iterable[str]) -> list[str]:
    """As the summary writes them. They are compared by value: 1200 is 1,200, 2 million is 2,000,000, and 3 is three."""
    if not _DIGIT.search(summary):
        return []
    locale = locales.of("en")
    unseen = {summary[each.digits[0] : each.end]: _meanings(each) for each in quantities.find(summary, locale)}
    for part in source:
        checkpoint()
        if not unseen:
            break
        found = {meaning for each in quantities.find(part, locale) for meaning in _readings(part, each)}
        words = f" {_NOT_LETTERS.sub(' ', part.lower())} "
        unseen = {
            written: meanings
            for written, meanings in unseen.items()
            if found.isdisjoint(meanings) and not any(f" {each} " in words for each in _spellings(meanings, locale))
        }
    return list(unseen)


def _meanings(quantity: Quantity) -> set[object]:
    """A date or a version, such as 1.2.3, has no value but its runs of digits."""
    return {*quantity.values} or {tuple(quantity.parts)}


def _readings(text: str, quantity: Quantity) -> set[object]:
    """What a summary may take from a number: also its digits without their scale, or one of "12 300"."""
    groups = text[slice(*quantity.digits)].split()
    return {*_meanings(quantity), *quantity.numbers, *(int(each[:30]) for each in groups if each.isdecimal())}


def _spellings(meanings: set[object], locale: Locale) -> set[str]:
    whole = [int(each) for each in meanings if isinstance(each, Decimal) and each < _MAX_SPELT_NUMBER and not each % 1]
    return {_NOT_LETTERS.sub(" ", spelling) for number in whole for spelling in locale.spellings(number)}
