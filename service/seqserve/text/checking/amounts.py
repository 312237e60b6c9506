"""Whether a translation has its source's numbers, currencies and units, and how to put them right."""

from collections.abc import Iterable, Iterator, Set
from decimal import Decimal

import regex

from seqserve.text.checking import quantities
from seqserve.text.checking.faults import Edit, Fault
from seqserve.text.checking.locales import CURRENCY, Locale
from seqserve.text.checking.quantities import Quantity

_DASH = regex.compile(r"(?r)[-−–]\s?\p{Sc}?")
_SIGN = regex.compile(r"\p{Sc}")
_DECADE = regex.compile(r"\d\d([1-9]0)")
_NOT_LETTERS = regex.compile(r"\W+")
_CLOCK = regex.compile(r"(?i)\b[ap]\.?m\b|\d[ap]\.?m\b|o['’]clock|\b\d{1,2}:\d\d\b")
_ROMAN = regex.compile(r"\b[IVX]+(?!\p{Lu}|\p{Ll}{3}|\d)")
_MAX_SPELT_NUMBER = 10**12
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")  # for centuries and kings
# A model that invents a currency writes one of these. The names of others are also words: won, real, rand.
_INVENTED = {f"{CURRENCY}-USD", f"{CURRENCY}-EUR"}
_AMBIGUOUS = ("in", "'", "’", '"')  # after a number, these are more often not units
_CONVERTED = {CURRENCY, "length", "mass", "volume", "area", "speed"}  # kinds whose words a model swaps


class Amounts:
    """Compares a sentence with a translation. `edits` need no model; what is `lost` needs placeholder tokens."""

    def __init__(self, source: str, target: str, own: Locale, locale: Locale) -> None:
        self._source, self._target, self._own, self._locale = source, target, own, locale
        self.faults: list[Fault] = []
        self.edits: list[Edit] = []
        self.lost: list[Quantity] = []
        self._given, written = quantities.find(source, own), quantities.find(target, locale)
        unpaired, free = [], list(written)
        for given in self._given:
            if same := self._same(given, free) or self._same(given, written):
                free = [each for each in free if each is not same]
                self._compare(given, same)
            else:
                unpaired.append(given)
        if unpaired or free:
            self._compare_parts(unpaired, free, written)

    def placeholders(self) -> Iterator[Edit]:
        """For each lost quantity, its range in the source and its spelling in the target language."""
        locale = self._locale
        for lost in self.lost:
            (start, _), end = lost.digits, lost.end
            written = quantities.spell(self._source, lost, self._own, locale)
            if lost.scale and lost.scale.is_word and lost.numbers and lost.scale.factor in locale.scale_words:
                written += quantities.inflect(locale.scale_words[lost.scale.factor], min(lost.numbers), locale)
            elif lost.scale and not lost.scale.is_word:
                written += self._source[lost.digits[1] : end]
            else:
                end = lost.digits[1]
            if lost.sign and end == lost.end:
                sign = self._source[slice(*lost.measure)].strip()
                start, end = min(start, lost.measure[0]), max(end, lost.measure[1])
                written = sign + written if locale.currency_leads else f"{written} {sign}"
            elif end == lost.end and (name := self._unit_name(lost, lost)) and not self._is_named(lost):
                end, written = lost.measure[1], written + name
            if lost.is_negative and self._source[start - 1] in "-−–":
                start, written = start - 1, self._source[start - 1] + written
            yield Edit(start, end, written)

    def _same(self, given: Quantity, written: list[Quantity]) -> Quantity | None:
        values, scale = given.values, self._source[given.digits[1] : given.end].strip()
        for each in written:
            if not values.isdisjoint(each.values):
                return each
            # A scale such as "bn" may have been copied.
            if scale and given.numbers & each.numbers and self._target[each.digits[1] :].split()[:1] == [scale]:
                return each
        return None

    def _compare(self, given: Quantity, written: Quantity) -> None:
        # A version or a time is copied as it is, but an amount takes the target's separators.
        is_measured = _kinds(given.measures) & _CONVERTED and self._source[slice(*given.measure)] not in _AMBIGUOUS
        is_amount = is_measured or len(given.parts) > 2
        if (
            is_amount
            and not written.is_exact
            and self._source[slice(*given.digits)] == self._target[slice(*written.digits)]
        ):
            spelt = quantities.spell(self._source, given, self._own, self._locale)
            if spelt != self._target[slice(*written.digits)]:
                self.faults.append(Fault.SEPARATORS)
                self.edits.append(Edit(*written.digits, spelt))
        if given.is_negative and not _DASH.match(self._target, 0, written.digits[0]):
            self._lose(given, Fault.NUMBER)
        elif given.measures.isdisjoint(written.measures):
            is_clear = given.sign or self._source[slice(*given.measure)][3:]
            is_swapped = not _kinds(given.measures).isdisjoint(_kinds(written.measures))
            if is_swapped or (is_clear and written.measures and not self._is_named(given)):
                self._swap(given, written)
            elif self._has_lost_unit(given, written):
                self._lose(given, Fault.UNIT)
            elif (given.sign and not self._is_named(given)) or (
                (written.sign or written.currencies & _INVENTED) and not self._has_money()
            ):
                self._lose(given, Fault.CURRENCY)

    def _swap(self, given: Quantity, written: Quantity) -> None:
        """The number is right, so the source's currency or unit can take the place of the model's."""
        is_money = given.currencies and (written.currencies or given.currencies == given.measures)
        self.faults.append(Fault.CURRENCY if is_money else Fault.UNIT)
        (start, end), own = written.measure, self._source[slice(*given.measure)].strip()
        if given.sign and written.currencies:
            self.edits.append(Edit(start, end, own))
        elif given.sign:
            self.lost.append(given)
        elif not is_money and (name := self._unit_name(given, written)) and written.end <= start:
            self.edits.append(Edit(written.end, end, name.replace("\xa0", " ")))

    def _compare_parts(self, unpaired: list[Quantity], free: list[Quantity], written: list[Quantity]) -> None:
        """Times, dates and versions are written in too many ways to have one value, and numbers may be spelt out."""
        has_clock = bool(_CLOCK.search(self._source) or _CLOCK.search(self._target))
        for given in unpaired:
            copy = next((each for each in free if each.parts == given.parts), None)
            is_grouped = given.is_exact and any(len(part) == 3 for part in given.parts[1:])
            if copy and is_grouped and given.numbers.isdisjoint(copy.numbers):  # 1,500 is not 1.500
                self.faults.append(Fault.NUMBER)
                self.edits.append(Edit(*copy.digits, quantities.spell(self._source, given, self._own, self._locale)))
                free.remove(copy)
            elif not _is_among(given, written, self._target, self._locale, has_clock):
                self._lose(given, Fault.NUMBER)
        given_values = {value for given in self._given for value in given.values}
        for each in free:
            if given_values.isdisjoint(each.values) and not _is_among(
                each, self._given, self._source, self._own, has_clock
            ):
                self.faults.append(Fault.NUMBER)

    def _unit_name(self, given: Quantity, counted: Quantity) -> str:
        """The unit's name in the target language, with its leading space; empty if the unit is ambiguous."""
        units = sorted((unit for unit in given.measures if _kind(unit) != CURRENCY), key=len)
        if not units or not counted.values or any(_kind(unit) != _kind(units[0]) for unit in units):
            return ""
        return quantities.inflect(self._locale.unit_names.get(units[0], {}), min(counted.values), self._locale)

    def _has_lost_unit(self, given: Quantity, written: Quantity) -> bool:
        """Whether a unit that was written out has become a word that is not even like its name."""
        own = self._source[slice(*given.measure)].lower()
        if written.measures or not own[3:] or given.currencies or not _kinds(given.measures) <= _CONVERTED:
            return False
        names = own + self._unit_name(given, written).lower()
        following = _NOT_LETTERS.split(self._target[written.end : written.end + 30].lower())
        return not any(word[2:] and word[:3] in names for word in following) and not self._is_named(given)

    def _lose(self, given: Quantity, fault: Fault) -> None:
        self.faults.append(fault)
        self.lost.append(given)

    def _is_named(self, given: Quantity) -> bool:
        """Whether its currency or unit is anywhere in the translation."""
        if given.sign and given.sign in self._target:
            return True
        own = self._source[slice(*given.measure)].strip().lower()
        return (bool(own[3:]) and own in self._target.lower()) or _names_any(self._target, given.measures, self._locale)

    def _has_money(self) -> bool:
        words = (self._own.measure_words.get(word, ()) for word in regex.findall(r"\w+", self._source.lower()))
        return any(each.measures for each in self._given) or any(CURRENCY in _kinds(each) for each in words)


def swapped_words(
    source: set[str], target: set[str], source_text: str, text: str, own: Locale, locale: Locale
) -> Iterator[Fault]:
    """A currency or unit whose name became another's, with digits or without. The sets are of words in lower case."""
    if own.measure_words.keys().isdisjoint(source):
        return
    given = [own.measure_words[word] for word in own.measure_words.keys() & source]
    written = [locale.measure_words[word] for word in locale.measure_words.keys() & target]
    foreign = {_kind(measure) for each in written if all(map(each.isdisjoint, given)) for measure in each} & _CONVERTED
    if _SIGN.search(source_text):
        foreign.discard(CURRENCY)
    for measures in given if foreign else ():
        if (kinds := foreign & _kinds(measures)) and not _names_any(text, measures, locale):
            yield Fault.CURRENCY if CURRENCY in kinds else Fault.UNIT


def _names_any(text: str, measures: Set[str], locale: Locale) -> bool:
    """Whether the text has a name of one of them, with any ending."""
    lower = text.lower()
    names = (name for name, meant in locale.measures.items() if name[2:] and not meant.isdisjoint(measures))
    return any(name in text or name[: max(len(name) - 2, 4)] in lower for name in names)


def _is_among(quantity: Quantity, others: list[Quantity], text: str, locale: Locale, has_clock: bool) -> bool:
    """Whether `text`, whose quantities are `others`, has this quantity in another form."""
    if any(_is_spelt(value, text, locale) for value in quantity.values):
        return True
    if quantity.scale and quantity.scale.is_word:
        return False
    unscaled = [other.parts for other in others if not (other.scale and other.scale.is_word)]
    if quantity.parts in unscaled:
        return True
    if "000" in quantity.parts:
        return False
    found = {form for parts in unscaled for part in parts for form in _forms(part, has_clock)}
    return all(
        part == "00" or not found.isdisjoint(_forms(part, False)) or _is_spelt(Decimal(part), text, locale)
        for part in quantity.parts
    )


def _forms(part: str, has_clock: bool) -> set[int]:
    """The numbers that a run of digits may become: itself, the hour on the other clock, or a decade."""
    number = int(part[:30])
    forms = {number, (number + 12) % 24} if has_clock and number <= 24 else {number}
    return forms | {int(decade[1])} if (decade := _DECADE.fullmatch(part)) else forms


def _is_spelt(value: Decimal, text: str, locale: Locale) -> bool:
    if value >= _MAX_SPELT_NUMBER or value != int(value):
        return False
    if 1 < value < 40 and "X" * (int(value) // 10) + _ROMAN_UNITS[int(value) % 10] in _ROMAN.findall(text):
        return True
    words = " " + _NOT_LETTERS.sub(" ", text.lower())
    # A spelling begins a word, where there are words: "dreijährig", but not "kein".
    spellings = (_NOT_LETTERS.sub(" ", spelling) for spelling in locale.spellings(int(value)))
    return any(" " * (spelling[0] < "\u0e00") + spelling in words for spelling in spellings)


def _kind(measure: str) -> str:
    return measure.partition("-")[0]


def _kinds(measures: Iterable[str]) -> set[str]:
    return set(map(_kind, measures))
