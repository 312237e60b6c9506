"""Which of a file's units are for people, and which of their words. What looks like a program's stays."""

import math
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

import regex

from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest
from seqserve.formats.base import Entry, Key, Options, name_of
from seqserve.text.marked import MARKS, OPEN, SPAN, SPANS, Marked

IDENTIFIER = "It looks like an identifier or a setting."
EXCLUDED = "The patterns of keys leave it out."

_HUMPS = r"(?:[a-z]{2,}+|[A-Z][a-z]++)(?:[A-Z][a-z\d]++){1,20}+"
_IDENTIFIER = regex.compile(
    rf"true|false|null|ltr|rtl|[a-z]{{2}}[-_](?:[A-Z]{{2}}|[A-Z][a-z]{{3}})|{_HUMPS}|[a-z]++(?:[A-Z]++[a-z\d]*+)++"
    r"|[a-z\d]++(?:_++[a-z\d]++)++|[A-Z\d]++(?:_++[A-Z\d]++)++|\w{2,}+(?:\.\w{2,}+)++"
    r"|(?=[^\d]{0,40}+\d++\.\d)[A-Za-z]++(?:-[\w.+]++)++|#[\da-fA-F]{3,8}"  # a licence or a release; a colour
    r"|(?:application|audio|font|image|text|video)/[a-z][\w.+*-]*+|(?:sans-)?serif(?:-[a-z]++)*+|monospace"
    r"|(?=[a-z/]*+[\d_.-])[a-z][a-z\d_.-]*+(?:/[a-z\d_.-]++)++"  # a path, as and/or is not
    r"|(?:(?:Ctrl|Alt|Shift|Cmd|Meta)\+)++\S++"
    r"|(?=.{0,40}?(?:yy|MM|HH|mm))(?:[yYMdEHhmsSaLzZ]++|'[^']{0,9}'|[ ,./:-])++"  # a date's pattern
    r"|(?:SELECT|INSERT INTO|UPDATE|DELETE FROM) (?=.*?\b(?:FROM|VALUES|SET|WHERE) [a-z\d(]).*+"
    r"|(?:[^{};\n]{1,80}+\{\s*+)?(?:[a-z-]++: ?[^:;{}]++;\s*+)++\}?"  # a style
    r"|(?:function\b ?\w*+\(|\([\w, ]*+\) ?=>).*+"
)
_TOKEN = regex.compile(r"[a-z][a-z\d]*+(?:[-+/:][a-z\d]++)*+")
_SETTING = regex.compile(
    r"(?i)(?:.*[_.-])?(?:id|key|keys|type|kind|slug|icon|class|classname|variant|layout|mode|order|align|font|family"
    r"|color|theme|locale|lang|format|licen[cs]e|values|target|role|style|template|route|href|src|url|path|permalink)"
)
_COMMAND_KEY = regex.compile(r"(?:Script|Command|(?<![a-z])(?:script|command))\Z")
_ARGUMENT = regex.compile(rf" (?:--?[a-z]|{_HUMPS})")
# Standing alone, so that a placeholder or an address around one is still found whole.
_CODE_WORD = regex.compile(
    rf"(?<![^\s\"“'‘{OPEN}])(?<!\{{\s{{0,80}})(?:(?:{_HUMPS}|[a-z]\w{{1,40}}+(?=\(\)))(?:\(\))?)"
    rf"(?=[.,;:!?\"”'’)]{{0,2}}(?![^\s{MARKS}]))"
)
_MAX_IDENTIFIER_CHARS = 2000
_MAX_REPEATS = 10_000  # the product of a pattern's counts, since compiling it writes them out
_MAX_SEARCH_S = 10.0  # for all of a file


class Selection:
    """Raises InvalidRequest for a `protect` that cannot be used."""

    def __init__(self, options: Options) -> None:
        self._include, self._exclude = options.include, options.exclude
        self._protected = [_compiled(pattern) for pattern in options.protect]
        self._seconds_left = _MAX_SEARCH_S
        self._unused = {*options.include, *options.exclude}

    def reason_to_leave(self, entry: Entry) -> str:
        key = entry.path or entry.key
        if key and (self._include or self._exclude):
            is_included, is_excluded = self._matches(self._include, key), self._matches(self._exclude, key)
            if is_excluded or self._include:
                return "" if is_included and not is_excluded else EXCLUDED
        text = entry.marked.text.strip().strip(MARKS)
        if entry.stays or len(text) > _MAX_IDENTIFIER_CHARS:
            return entry.stays
        is_setting = is_token(text) and names_setting(key) and text not in key[-1:]  # in PO, a text is its own key
        is_command = text[:1].islower() and _COMMAND_KEY.search(name_of(key)) and _ARGUMENT.search(text)
        return IDENTIFIER if is_setting or is_command or _IDENTIFIER.fullmatch(text) else ""

    def protect(self, marked: Marked) -> Marked:
        for pattern in self._protected:
            began = time.thread_time()
            try:
                found = pattern.finditer(marked.text, timeout=max(self._seconds_left, 0.001), concurrent=True)
                spans = [(*each.span(), SPAN) for each in found if each[0].strip(SPANS)]
            except TimeoutError:
                raise InvalidRequest(
                    f"The `protect` pattern {quote(pattern.pattern)} is too slow; simplify it."
                ) from None
            self._seconds_left -= time.thread_time() - began
            marked = marked.shrink(spans)
        # One that is the whole unit is here because `include` names it.
        return marked.shrink(
            (*word.span(), SPAN) for word in _CODE_WORD.finditer(marked.text) if word[0] != marked.text
        )

    def unused(self) -> list[str]:
        """The patterns of keys that have matched none, and may be misspelt."""
        return sorted(self._unused)

    def _matches(self, patterns: Sequence[str], key: Key) -> bool:
        """A pattern that matches a key matches all that is under it."""
        names = list(accumulate(name_of(key).split(".")[:40], lambda head, part: f"{head}.{part}"))
        found = {pattern for pattern in patterns if any(fnmatchcase(name, pattern) for name in names)}
        self._unused -= found
        return bool(found)


def is_token(text: str) -> bool:
    """Whether it is one word in small letters, as the values of an enumeration are."""
    return bool(_TOKEN.fullmatch(text))


def names_setting(key: Key) -> bool:
    name = next((each for each in reversed(key) if isinstance(each, str)), "")
    return len(name) < 100 and bool(_SETTING.fullmatch(name))


def _compiled(pattern: str) -> "regex.Pattern[str]":
    counts = (max(map(int, regex.findall(r"\d+", each)), default=1) for each in regex.findall(r"\{[\d,\s]+\}", pattern))
    if math.prod(max(count, 1) for count in counts) > _MAX_REPEATS:
        raise InvalidRequest(f"The `protect` pattern {quote(pattern)} has too large counts; use + in their place.")
    try:
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise InvalidRequest(f"The `protect` pattern {quote(pattern)} is no regular expression: {error}.") from None
