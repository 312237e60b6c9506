"""The numbers of a sentence by value, with their currencies and units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

import regex

from seqserve.text.checking import locales
from seqserve.text.checking.locales import CURRENCY, Locale, Scale

T = TypeVar("T")

_SPACES = " \xa0\u202f\u2009"
_NUMBER = regex.compile(
    rf"(?<![\d\[])(?<!\bX)(?:\d{{1,3}}(?:[{_SPACES}]\d{{3}}(?!\d))++|\d++)(?:[.,\u066b\u066c]\d++|['’]\d{{3}}(?!\d))*+"
    r"|(?:\bX|\[)\d++(*SKIP)(*FAIL)"  # a placeholder token
)
_DIGITS = regex.compile(r"\d+")
_GROUPED = regex.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d+)?")
_ONE_SPELLING = str.maketrans({"\u066b": "."} | dict.fromkeys(_SPACES + "'’\u066c", ","))
_SIGN_BEFORE = regex.compile(r"(?r)(?:(?:\b[A-Z]{1,3})?(?P<sign>\p{Sc})|\b(?P<code>[A-Z]{3}))\s?")
_SIGN_AFTER = regex.compile(r"(?:[A-Z]{1,3})?(?P<sign>\p{Sc})")
_MINUS = regex.compile(r"(?r)(?<![^\s(])[-−–]")
_GAP = regex.compile(r"[\s-]?")
_LINK = regex.compile(r"\p{L}{1,3}[ '’-]")  # "millions de dollars", "US-Dollar"
_MIN_STEM_CHARS = 5
_MAX_SUFFIX_CHARS = 2  # "Metern"


@dataclass(slots=True, eq=False)
class Quantity:
    """A number with its scale and its unit or currency. The ranges are positions in the sentence."""

    digits: tuple[int, int]
    end: int  # with its scale
    numbers: set[Decimal]  # what the digits may mean
    is_exact: bool  # they are spelt as the locale spells a number
    parts: list[str]  # the runs of digits
    is_negative: bool
    scale: Scale | None = None
    measures: frozenset[str] = frozenset()  # what its currency or unit may be
    measure: tuple[int, int] = (0, 0)
    sign: str = ""  # the currency sign

    @property
    def values(self) -> set[Decimal]:
        if not self.scale:
            return self.numbers
        scaled = {number * self.scale.factor for number in self.numbers}
        return scaled if self.scale.is_word else scaled | self.numbers

    @property
    def currencies(self) -> set[str]:
        return {measure for measure in self.measures if measure.startswith(CURRENCY)}


def find(text: str, locale: Locale) -> list[Quantity]:
    return [_quantity(text, match, locale) for match in _NUMBER.finditer(text)]


def spell(text: str, quantity: Quantity, own: Locale, locale: Locale) -> str:
    """The digits of a quantity that `text` has in the locale `own`, with the separators of `locale`."""
    digits = text[slice(*quantity.digits)]
    if not quantity.is_exact or not locale.is_known:
        return digits
    return digits.translate({ord(own.group): locale.group, ord(own.decimal): locale.decimal})


def inflect(forms: Mapping[str, str], value: Decimal, locale: Locale) -> str:
    """The plural form that goes with a value."""
    return forms.get(locale.plural(value)) or forms.get("other", "")


def _quantity(text: str, match: "regex.Match[str]", locale: Locale) -> Quantity:
    start, end = match.span()
    numbers, is_exact = _numbers(match[0], locale)
    before = _SIGN_BEFORE.match(text, max(start - 6, 0), start)
    is_negative = bool(_MINUS.match(text, 0, start) or (before and _MINUS.match(text, 0, before.start())))
    found = Quantity((start, end), end, numbers, is_exact, _DIGITS.findall(match[0]), is_negative)
    at = _after_gap(text, end)
    scale = _longest(text, at, locale.scales, str.lower, locale)
    measure = _measure(text, at, locale)
    if scale and (not measure or scale[1] >= measure[1]):
        found.scale, found.end = scale
        if text[at : found.end].lower() not in locale.scales:  # with an ending, it may be another word
            found.scale = Scale(found.scale.factor, is_word=False)
        if found.scale.is_word or not measure:
            at = _after_gap(text, found.end + (not found.scale.is_word and text.startswith(". ", found.end)))
            measure = _measure(text, at, locale)
    if not measure and (link := _LINK.match(text, at)) and (measure := _measure(text, link.end(), locale)):
        at = link.end()
        measure = measure if any(each.startswith(CURRENCY) for each in measure[0]) else None
    # In "5 € 10 €", a sign belongs to the number before it.
    if before and measure and _SIGN_AFTER.match(text, at) and text[: before.start()].rstrip()[-1:].isdigit():
        before = None
    if before and (before["sign"] or f"{CURRENCY}-{before['code']}" in locale.measures.get(before["code"], ())):
        found.sign, found.measure = before["sign"] or "", before.span()
        found.measures = _signed(found.sign) if found.sign else frozenset([f"{CURRENCY}-{before['code']}"])
        found.scale = found.scale and Scale(found.scale.factor, is_word=True)  # $5m is not five metres
    elif measure:
        found.measures, found.measure = frozenset(measure[0]), (at, measure[1])
        found.sign = sign["sign"] if (sign := _SIGN_AFTER.match(text, at)) else ""
    return found


def _numbers(written: str, locale: Locale) -> tuple[set[Decimal], bool]:
    """The value in the locale's spelling, or else those in the other spellings that it could be in."""
    if written.isdigit():
        return {Decimal(written)}, True
    readings = {}
    for decimal, group in (".", ","), (",", "."):
        plain = written.translate({ord(decimal): ".", ord(group): ","}).translate(_ONE_SPELLING)
        if _GROUPED.fullmatch(plain):
            readings[decimal] = Decimal(plain.replace(",", ""))
    is_own = locale.is_known and (set(written) & set(".,")) <= {locale.decimal, locale.group}
    if is_own and locale.decimal in readings:
        return {readings[locale.decimal]}, True
    return set(readings.values()), False


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _measure(text: str, at: int, locale: Locale) -> tuple[set[str] | frozenset[str], int] | None:
    if sign := _SIGN_AFTER.match(text, at):
        return _signed(sign["sign"]), sign.end()
    return _longest(text, at, locale.measures, locales.key, locale)


def _signed(sign: str) -> frozenset[str]:
    return locales.signs().get(sign, frozenset()) | {f"{CURRENCY}-{sign}"}


def _longest(
    text: str, at: int, table: Mapping[str, T], key: Callable[[str], str], locale: Locale
) -> tuple[T, int] | None:
    """The longest of the table's phrases that stands at `at` as whole words, and its end."""
    best = None
    for word in locales.TOKEN.finditer(text, at):
        start, end = word.span()
        for stem in range(end, min(max(end - _MAX_SUFFIX_CHARS, start + _MIN_STEM_CHARS), end) - 1, -1):
            if (found := table.get(key(text[at:stem]))) is not None:
                best = found, end
                break
        if text[at:end].lower() not in locale.beginnings:
            break
    return best
