"""Which language a text is in."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import islice
from threading import Lock
from typing import TYPE_CHECKING

import regex

from seqserve.text.languages import parse

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

SAMPLE_CHARS = 1000  # characters; more do not change the answer
WORD = re.compile(r"[^\W\d_]+")

_NOT_PROSE = regex.compile(r"<[^<>]*>|\{[^{}]*\}|&#?\w+;|(?<!\S)\S*(?:://|@)\S*|\bX\d+|\p{M}{8,}|[\ufdd0-\ufdef]")
_NATIONAL_ENCODINGS = {"Hans": "gb2312", "Hant": "big5"}
_SCRIPT_RUNS = {script: regex.compile(rf"\p{{Script={script}}}+") for script in ("Latn", "Cyrl", "Arab")}
_PRIOR_ODDS = 10  # of a language that is served against one that is not
_MAX_OTHER_LANGUAGES = 3
_SHORT_WORD_LETTERS = 3  # letters
# A language's probability, among some 140, given one word.
_TYPICAL_PROBABILITY = 0.04
_DECISIVE_PROBABILITY = 0.1
_BEYOND_LATIN_1 = re.compile(r"[^\x00-\xff\u2010-\u2027€]")  # and beyond dashes, quotation marks and the like
_LATIN_1_WORDS = bytes(ord(each.lower()) if WORD.match(each) else 0x20 for each in map(chr, range(256)))
_loading = Lock()


def detect(text: str, expected: Sequence[str]) -> list[tuple[str, float]]:
    """The expected languages and the likeliest others, likeliest first, with their probabilities among all.

    The first call loads the detector, which may take a second: use a thread.
    """
    sample = " ".join(_NOT_PROSE.sub(" ", text[: 4 * SAMPLE_CHARS]).split())[:SAMPLE_CHARS]
    others = likelihoods(sample)
    codes = {code: parse(code) for code in expected}
    # The detector knows languages, not scripts, so the script decides between zh-Hans and zh-Hant.
    shares = {script: 0.01 + _share_in_script(sample, script) for script in {code.script for code in codes.values()}}
    totals: dict[str, float] = {}
    for code in codes.values():
        totals[code.language] = totals.get(code.language, 0) + shares[code.script]
    scores = {
        tag: _PRIOR_ODDS * others.get(code.language, 0.0) * shares[code.script] / totals[code.language]
        for tag, code in codes.items()
    }
    rest = islice((entry for entry in others.items() if entry[0] not in totals), _MAX_OTHER_LANGUAGES)
    total = sum(scores.values()) + max(1 - sum(others.get(language, 0) for language in totals), 1e-30)
    ranking = sorted([*scores.items(), *rest], key=lambda entry: -entry[1])
    return [(code, score / total) for code, score in ranking]


def likelihoods(text: str) -> dict[str, float]:
    """The probability of each language that the detector knows, likeliest first."""
    languages = _languages()
    found: dict[str, float] = {}
    for label, likelihood in load().rank(text):
        if label in languages:
            found.setdefault(languages[label], likelihood)
    return found


def likeliest(text: str) -> str | None:
    """The first of `likelihoods`, without ranking the rest; None if the text is in no language."""
    return _languages().get(load().classify(text)[0])


def knows(language: str) -> bool:
    return language in _known()


def words(text: str) -> set[str]:
    """The distinct words, in lower case."""
    if not text.isascii() and _BEYOND_LATIN_1.search(text):
        return set(WORD.findall(text.lower()))
    # A byte table is several times as fast as the pattern. Other punctuation is encoded as a question mark.
    return set(text.encode("latin-1", "replace").translate(_LATIN_1_WORDS).decode("latin-1").split())


def is_plainly(language: str, found: Iterable[str], rival: str) -> bool:
    """Whether the short ones of the lower-case words `found` show `language` and not `rival`: a quick first test."""
    vote = _votes(language, rival)
    return sum([vote(word) for word in found if len(word) <= _SHORT_WORD_LETTERS]) > 0


def is_loaded() -> bool:
    return bool(_identifier.cache_info().currsize)


def load() -> "LanguageIdentifier":
    with _loading:
        return _identifier()


@lru_cache(maxsize=32)
def _votes(language: str, rival: str) -> Callable[[str], int]:
    return lru_cache(maxsize=1 << 12)(partial(_vote, language, rival))


def _vote(language: str, rival: str, word: str) -> int:
    """Above zero if a word speaks for `language`; below if it rules that out, or speaks for `rival`."""
    typical, possible = _profile(word)
    if language in typical:
        return 1
    return -2 * bool(possible and language not in possible) - (rival in typical)


@lru_cache(maxsize=1 << 13)
def _profile(word: str) -> tuple[Collection[str], Collection[str]]:
    """The languages that a word is typical of, and those that it may be in (empty if it may be in any)."""
    found = likelihoods(f" {word} ")
    best = max(found.values())
    typical = tuple(language for language, own in found.items() if own > max(_TYPICAL_PROBABILITY, best / 3))
    return typical, {
        language for language, own in found.items() if own >= best / 20
    } if best > _DECISIVE_PROBABILITY else ()


@cache
def _identifier() -> "LanguageIdentifier":
    from seqserve.text import detector_cache

    return detector_cache.load()


@cache
def _languages() -> dict[str, str]:
    """Each of the detector's labels as a language code, except `zxx`, which means none."""
    return {label: parse(label).language for label in load().labels if label != "zxx"}


@cache
def _known() -> Collection[str]:
    return frozenset(_languages().values())


def _share_in_script(sample: str, script: str | None) -> float:
    letters = "".join(filter(str.isalpha, sample))
    if encoding := _NATIONAL_ENCODINGS.get(script or ""):
        count = len(letters.encode(encoding, "ignore").decode(encoding))
    elif pattern := _SCRIPT_RUNS.get(script or ""):
        count = sum(map(len, pattern.findall(letters)))
    else:
        return 1.0
    return count / max(len(letters), 1)
