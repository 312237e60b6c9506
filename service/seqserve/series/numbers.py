"""A column of numbers as spreadsheets write them: with either decimal mark, thousands marks, signs and gaps."""

import math
import re
from collections.abc import Callable, Sequence

from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest

_MISSING = re.compile(r"|-+|[–—?.]|n/?a|n\.a\.|nan|null|none|missing|#[a-z/0]+[!?]?", re.IGNORECASE)
_UNIT = re.compile(r"\s*[$€£¥₹%]\s*|^'")
_BRACKETS = re.compile(r"^\((.*)\)$|^([^-]+)-$")  # two ways in which accountants write a negative number
_NUMBERS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?", re.I)
    for mark, other in (".,", ",.")
}
_GROUPING = {mark: str.maketrans({mark: "."} | dict.fromkeys(f"{other} '’")) for mark, other in (".,", ",.")}
_MAX_CHARS = 400


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return not is_missing(cell) and any(_read(cell, mark) is not None for mark in ".,")


def parse(cells: Sequence[str], place: Callable[[int], str], decimal: str | None, trusts_point: bool) -> list[float]:
    """NaN where a value is missing. With `trusts_point`, 1.234 is never over a thousand. Raises InvalidRequest."""
    marks = decimal or ("." if trusts_point and not any("," in cell for cell in cells) else ".,")
    readings = [[_read(cell, mark) for cell in cells] for mark in marks]
    whole = [[value for value in values if value is not None] for values in readings if None not in values]
    if not whole:
        at = min(readings, key=lambda values: values.count(None)).index(None)
        raise InvalidRequest(
            f"{place(at)} has {quote(cells[at])}, which is not a number like the others; correct it or leave it empty."
        )
    for at, (first, second) in enumerate(zip(whole[0], whole[-1], strict=True)):
        if abs(first - second) > 0:
            raise InvalidRequest(
                f"{place(at)} has {quote(cells[at])}, which is {first:g} or {second:g}; set --decimal to . or ,"
            )
    return whole[0]


def _read(cell: str, mark: str) -> float | None:
    checkpoint()
    if len(cell) > _MAX_CHARS:
        return None
    if not _NUMBERS[mark].fullmatch(cell):
        if is_missing(cell):
            return math.nan
        cell = _BRACKETS.sub(r"-\1\2", _UNIT.sub("", cell).replace("−", "-").replace("–", "-"))
        if not _NUMBERS[mark].fullmatch(cell):
            return None
    value = float(cell.translate(_GROUPING[mark]))
    return value if math.isfinite(value) else None
