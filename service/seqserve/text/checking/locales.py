"""What CLDR says of a language: how it writes numbers, currencies and units, its letters, and how terse it is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from threading import Lock
from typing import Any, NamedTuple

import langcodes
import regex
from babel import localedata
from babel.core import get_global
from unicode_rbnf import FormatPurpose, RbnfEngine

from seqserve.text.languages import parse
from seqserve.text.marked import UNSPACED

Data = Mapping[str, Any]

CURRENCY = "currency"
TOKEN = regex.compile(rf"(?V1)[\p{{L}}\p{{M}}--{UNSPACED}]++[²³]?|\S")
# Everyday language uses one word for each of these sets.
_SYNONYMS = {
    "mass-ton": ["mass-tonne"],
    "mass-tonne": ["mass-ton"],
    "angle-degree": ["temperature-celsius", "temperature-fahrenheit"],
    "temperature-generic": ["temperature-celsius", "temperature-fahrenheit"],
}
_KINDS = {
    "area",
    "concentr",
    "digital",
    "duration",
    "energy",
    "length",
    "mass",
    "power",
    "speed",
    "temperature",
    "volume",
}
_REGIONS = [
    "001",
    "002",
    "003",
    "005",
    "011",
    "014",
    "017",
    "019",
    "030",
    "035",
    "039",
    "142",
    "150",
    "154",
    "US",
    "EU",
]
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_loading = Lock()


class Scale(NamedTuple):
    factor: int
    is_word: bool  # "million" always means it, and "m" may not


class Locale:
    """One language's data. For a language that CLDR lacks, it has only the digits, symbols and codes.

    A measure is a unit, such as `length-foot`, or a currency, such as `currency-GBP`.
    """

    def __init__(self, tag: str) -> None:
        code = parse(tag)
        self.language, self.is_latin = code.language, code.script in ("Latn", None)
        self._name = _name(code.language, code.script, code.region)
        data = _data(self._name)
        self.is_known = self._name != "root"
        symbols = data["number_symbols"]["latn"]
        self.decimal: str = symbols["decimal"]
        self.group: str = symbols["group"]
        self.currency_leads: bool = data["currency_formats"]["standard"].pattern.lstrip("\u200e\u200f").startswith("¤")
        self.plural = data.get("plural_form") or (lambda number: "other")
        self.names = _names(data)
        self.letters = "".join(letter for letter, _ in Counter(filter(str.isalpha, self.names)).most_common(100))
        self.scales: dict[str, Scale] = {}  # by how they are written after a number
        self.scale_words: dict[int, dict[str, str]] = defaultdict(dict)  # by factor and plural form
        self.measures: dict[str, set[str]] = defaultdict(set)  # by how they are written after a number
        self.unit_names: dict[str, dict[str, str]] = {}  # by unit and plural form
        self.measure_words: dict[str, set[str]] = defaultdict(set)  # the names that are one word, in lower case
        # The world writes English both ways: "metres" and "5bn" too.
        for each in [_data("en_GB"), data] if code.language == "en" else [data]:
            self._add_scales(each)
            self._add_units(each)
        self._add_currencies(data)
        if code.language == "en":  # as feet and inches are typed
            self.measures.update({"'": {"length-foot"}, "’": {"length-foot"}, '"': {"length-inch"}})
        phrases = (phrase.lower() for phrase in (*self.scales, *self.measures))
        self.beginnings = {each[: token.end()] for each in phrases for token in list(TOKEN.finditer(each))[:-1]}
        self._months = {number: name.lower() for number, name in data["months"]["format"]["wide"].items()}
        likeliest = langcodes.Language.make(script=code.script).maximize().language or "en"
        self._verbosity = _verbosity(data if self.is_known else _data(_name(likeliest, code.script, None)))
        self.spellings = lru_cache(maxsize=1024)(self._spellings)
        localedata._cache.clear()  # Babel would keep 4 MB for each language that any request has named

    def size(self, text: str) -> float:
        """About how many characters it would take in English."""
        own = len(text) if self.is_latin else len(text) - len(text.encode("ascii", "ignore"))
        return len(text) - own + own / self._verbosity

    def upper(self, text: str) -> str:
        return (text.replace("i", "İ") if "ı" in self.letters[:30] else text).upper()

    def _spellings(self, number: int) -> set[str]:
        """The number in words, as a cardinal, an ordinal or a month, in lower case."""
        found = {self._months[number]} if number in self._months and self.is_known else set()
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL) if self._speller else ():
            with suppress(Exception):  # the library has no common error for a rule that it lacks
                assert self._speller
                found.update(self._speller.format_number(number, purpose).text_by_ruleset.values())
        return {spelling.lower() for spelling in found if spelling}

    @cached_property
    def _speller(self) -> RbnfEngine | None:
        try:
            return RbnfEngine.for_language(self.language)
        except ValueError:
            return None

    def _add_scales(self, data: Data) -> None:
        for length in ("short", "long"):
            for plural, patterns in data["compact_decimal_formats"].get(length, {}).items():
                for magnitude, pattern in patterns.items():
                    written = pattern.pattern.partition(";")[0].replace("'", "").replace("\xa0", " ")
                    if written.startswith("0") and (word := written.lstrip("0").strip(" \u200f")):
                        factor = int(magnitude) // 10 ** (written.count("0") - 1)
                        is_word = length == "long" and self.is_known
                        self.scales[word.rstrip(".").lower()] = Scale(factor, is_word)
                        if is_word:
                            self.scale_words[factor][plural] = written.lstrip("0")

    def _add_units(self, data: Data) -> None:
        for unit, lengths in data["unit_patterns"].items():
            # Points are far more often scored than measured.
            if (unit.partition("-")[0] not in _KINDS and unit not in _SYNONYMS) or unit == "length-point":
                continue
            for length, patterns in lengths.items():
                forms = {plural: text[3:] for plural, text in patterns.items() if text.startswith("{0}")}
                forms.pop("per", None)
                if length == "long":
                    self.unit_names[unit] = forms
                for form in filter(None, (" ".join(form.split()) for form in forms.values())):
                    self.measures[key(form)].update([unit, *_SYNONYMS.get(unit, ())])
                    if length == "long" and _WORD.fullmatch(form) and form[3:]:
                        self.measure_words[form.lower()].update([unit, *_SYNONYMS.get(unit, ())])

    def _add_currencies(self, data: Data) -> None:
        names = [
            (code, words)
            for code in _currencies()
            for name in (*data["currency_names_plural"].get(code, {}).values(), data["currency_names"].get(code, ""))
            if (words := _WORD.findall(name.lower().partition("(")[0]))
        ]
        # "Swiss franc" and "franc suisse": the noun is at the end where the same few words recur.
        usual = dict(names).values()
        end = min((0, -1), key=lambda end: len({words[end][:4] for words in usual}))
        for code, words in names:
            for form in (words[end], " ".join(words)):
                self.measures[key(form)].add(f"{CURRENCY}-{code}")
            if words[end][3:]:
                self.measure_words[words[end]].add(f"{CURRENCY}-{code}")
        for code in _currencies():
            self.measures[code].add(f"{CURRENCY}-{code}")


def key(written: str) -> str:
    """A unit's lookup key. Short symbols keep their letter case: MB is not Mb."""
    return written.lower() if written[3:] else written


def of(tag: str) -> Locale:
    """A language's locale, cached. The first call for each takes some 50 ms."""
    with _loading:
        return _locale(tag)


_locale = lru_cache(maxsize=64)(Locale)


@cache
def signs() -> dict[str, frozenset[str]]:
    """The currencies that each sign stands for somewhere."""
    found = defaultdict(set)
    for name in ("root", "fr"):  # French has a sign for nearly every dollar and pound
        for code, symbol in _data(name)["currency_symbols"].items():
            for sign in regex.findall(r"\p{Sc}", symbol):
                found[sign].add(f"{CURRENCY}-{code}")
    return {sign: frozenset(measures) for sign, measures in found.items()}


@cache
def _currencies() -> list[str]:
    """The codes of the currencies in use today."""
    uses = (use for uses in get_global("territory_currencies").values() for use in uses)
    return sorted({code for code, _, end, is_tender in uses if is_tender and not end})


def _name(language: str, script: str | None, region: str | None) -> str:
    names = ("_".join(filter(None, [language, *rest])) for rest in [(script, region), (region,), (script,), ()])
    return next((name for name in names if name.replace("_", "").isalnum() and localedata.exists(name)), "root")


def _data(name: str) -> Data:
    data: Any = localedata.load(name)
    return localedata.LocaleDataDict(data)


def _names(data: Data) -> str:
    """A sample of the language's words, in lower case."""
    units = (name for lengths in data["unit_display_names"].values() for name in lengths.values())
    return " ".join([*data["languages"].values(), *data["territories"].values(), *units, *_phrases(data)]).lower()


def _phrases(data: Data) -> Iterator[str]:
    """Phrases that say the same in every language."""
    for field in ("year", "month", "week", "day", "hour", "minute", "second"):
        for tense in ("future", "past"):
            yield data["date_fields"][field][tense]["other"].replace("{0}", "10")
    yield from (data["territories"].get(region, "") for region in _REGIONS)


def _verbosity(data: Data) -> float:
    """Characters per character of English. It is capped, since so small a sample overstates the ratio."""
    ratio = sum(map(len, _phrases(data))) / _english_phrases()
    return min(ratio, 1.1) if data["territories"] else 1.0


@cache
def _english_phrases() -> int:
    return sum(map(len, _phrases(_data("en"))))
