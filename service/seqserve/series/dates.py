"""Timestamps as people write them. ISO 8601 needs no library, and dateutil reads the rest."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.forecasts import DateOrder
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest

Time = datetime | int  # a whole number is a year, a count of seconds, or just a step's number

_MAX_CHARS = 80
_NO_YEAR = 4  # a leap year that no series has
_YEARS_AHEAD = 10  # how far into the future a year of two digits may lie
_WHOLE = re.compile(r"-?\d{1,18}")
_COMPACT = re.compile(r"(1[5-9]|2[01])\d\d(0[1-9]|1[0-2])(\d\d(\d{4}|\d{6})?)?")  # 202401 and 20240131, with any clock
_NUMERIC_DATE = re.compile(r"(?:[^\W\d]+[., ]+)?(\d\d?)([./ -]) ?(\d\d?)\2 ?(?:\d\d){1,2}(?!\d)")
_FRACTION = re.compile(r"[\d.,]*\d[.,]\d*")
# Spellings that dateutil lacks or misreads, each with one that it reads.
_RESPELT: list[tuple[re.Pattern[str], Callable[[re.Match[str]], str]]] = [
    (re.compile(r"(\d{4})[ -]?Q([1-4])", re.I), lambda found: f"{found[1]}-{3 * int(found[2]) - 2}-1"),
    (re.compile(r"Q([1-4])[ /-]?(\d{4})", re.I), lambda found: f"{found[2]}-{3 * int(found[1]) - 2}-1"),
    (re.compile(r"(\d{4})[ M]+(\d\d?)", re.I), lambda found: f"{found[1]}-{found[2]}-1"),
    (re.compile(r"([a-z]{3,9})(?:-| ?')(\d\d)", re.I), lambda found: f"1 {found[1]} {found[2]}"),  # Excel's Jan-24
    (re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]"), lambda found: "-".join(found.groups())),
]


def zone_of(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidRequest(f"The time zone {quote(name or '')} is unknown; name one such as Europe/Berlin.") from None


def parse(texts: Sequence[str], place: Callable[[int], str], order: DateOrder | None) -> Sequence[Time]:
    """All are dates, or all are whole numbers. `place` names a text's place for an error. Raises InvalidRequest."""
    if all(map(_WHOLE.fullmatch, texts)):
        if all(map(_COMPACT.fullmatch, texts)):
            with suppress(ValueError):
                return list(map(_compact, texts))
        return list(map(int, texts))
    with suppress(ValueError):
        return list(map(datetime.fromisoformat, texts))
    read, times = _reader(_is_day_first(texts, order, place)), []
    for index, text in enumerate(texts):
        checkpoint()
        try:
            times.append(read(text))
        except (ValueError, ArithmeticError):
            raise InvalidRequest(
                f"{place(index)} has {quote(text)}, which is not a date with a year; write it as 2024-01-31, or as "
                "2024-01-31T09:30+01:00."
            ) from None
    return times


def is_date(text: str) -> bool:
    try:
        return bool(_COMPACT.fullmatch(text) and len(text) > 6 and _compact(text)) or bool(_reader(True)(text))
    except (ValueError, ArithmeticError):
        return False


def _compact(text: str) -> datetime:
    return datetime.fromisoformat(text + "01" if len(text) == 6 else f"{text[:8]}T{text[8:] or '00'}")


def _is_day_first(texts: Sequence[str], order: DateOrder | None, place: Callable[[int], str]) -> bool:
    """One order holds for all the dates. dateutil would swap the day and the month of just those that need it."""
    found = [(index, match) for index, text in enumerate(texts) if (match := _NUMERIC_DATE.match(text.strip()))]
    day_first = next((index for index, match in found if int(match[1]) > 12), None)
    month_first = next((index for index, match in found if int(match[3]) > 12), None)
    if not order and found:
        if day_first is not None or (month_first is None and found[0][1][2] == "."):  # nobody writes 01.31.2024
            order = "dmy"
        elif month_first is not None:
            order = "mdy"
        elif (index := next((index for index, match in found if int(match[1]) != int(match[3])), None)) is not None:
            raise InvalidRequest(
                f"{place(index)} has {quote(texts[index])}, where the day or the month may be first; set date_order "
                "(--date-order) to dmy or mdy."
            )
    if (wrong := month_first if order == "dmy" else day_first) is not None:
        first = "day" if order == "dmy" else "month"
        raise InvalidRequest(f"{place(wrong)} has {quote(texts[wrong])}, but the {first} is first in these dates.")
    return order == "dmy"


def _reader(day_first: bool) -> Callable[[str], datetime]:
    from dateutil import parser

    latest = date.today().year + _YEARS_AHEAD

    class Years(parser.parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return year if year >= 100 or century_specified else latest - (latest - year) % 100

    def offset(name: str | None, seconds: int | None) -> timezone | None:
        if name and seconds is None:
            raise ValueError("an abbreviation may stand for several zones")
        return None if seconds is None else timezone(timedelta(seconds=seconds))

    general = parser.parser(Years())

    def read(text: str) -> datetime:
        text = text.strip()
        if len(text) > _MAX_CHARS or _WHOLE.fullmatch(text) or (_FRACTION.fullmatch(text) and text.count(".") != 2):
            raise ValueError("not a date")
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        text = next((respell(found) for pattern, respell in _RESPELT if (found := pattern.fullmatch(text))), text)
        swaps = day_first and bool(_NUMERIC_DATE.match(text))
        time: datetime = general.parse(text, datetime(_NO_YEAR, 1, 1), dayfirst=swaps, tzinfos=offset)
        if time.year == _NO_YEAR:
            raise ValueError("no year")
        return time

    return read
