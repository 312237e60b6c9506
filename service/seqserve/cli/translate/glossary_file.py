"""A glossary as a table: terms and their translations, or a column for each language under its code."""

import csv
import io
import re
from pathlib import Path

from seqserve.cli.translate import jobs
from seqserve.errors import InvalidRequest
from seqserve.formats import encodings, messages
from seqserve.text import languages

_CODE = re.compile(r"[A-Za-z]{2}(?:[-_]\w{2,4})*")
_HEADINGS = re.compile(r"(?i)(source|src|term|from|original)\b.*\n(target|tgt|translation|to)\b.*")

_Row = tuple[int, list[str]]  # with its line


def read(given: str, source: str | None, target: str) -> dict[str, str] | str:
    """The terms for `target`, or `given` itself if it is no file's name but a stored glossary's id."""
    if not Path(given).exists() and re.fullmatch(r"[\w-]+", given):
        return given
    try:
        text = encodings.decode(jobs.read(Path(given))).text
        tables = [_rows(text, separator) for separator in "\t;,"]
        rows = max(tables, key=lambda rows: sum(len(cells) > 1 for _, cells in rows))
        return _terms(rows, source, target)
    except (csv.Error, InvalidRequest) as error:
        raise InvalidRequest(f"The glossary {given} cannot be used. {error}") from None


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]


def _terms(rows: list[_Row], source: str | None, target: str) -> dict[str, str]:
    first = next((at for at, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    columns = rows and _columns(rows[first][1], source, target)
    term_at, translation_at = columns or (0, 1)
    terms: dict[str, str] = {}
    for line, cells in rows[first + 1 :] if columns else rows:  # only above a header is there a title
        term, translation = (cells[at] if at < len(cells) else "" for at in (term_at, translation_at))
        if not (term and translation):
            if columns and len(rows[first][1]) > 2:  # the term is one of another language's
                continue
            raise InvalidRequest(f"Line {line} should have a term and its translation; to keep a term, repeat it.")
        if terms.setdefault(term, translation) != translation:
            raise InvalidRequest(f"Line {line} gives {term!r} a second translation; remove one.")
    if not terms:
        raise InvalidRequest("It has no terms.")
    return terms


def _columns(header: list[str], source: str | None, target: str) -> tuple[int, int] | None:
    """Those of the terms and of their translations, if this row is a header."""
    cells = [(at, cell) for at, cell in enumerate(header) if cell]
    if len(cells) < 2:
        return None
    if _HEADINGS.fullmatch(f"{cells[0][1]}\n{cells[1][1]}".replace("_", " ")):
        return cells[0][0], cells[1][0]

    def column(language: str) -> int | None:
        name = languages.name(messages.tag(language).partition("-")[0]).casefold()
        codes = {cell: at for at, cell in cells if _CODE.fullmatch(cell)}
        by_name = next((at for at, cell in cells if cell.casefold() == name), None)
        return codes[code] if (code := languages.closest(language, codes)) else by_name

    term_at = column(source if source and source != "auto" else "en")
    translation_at, are_codes = column(target), all(_CODE.fullmatch(cell) for _, cell in cells[:2])
    if not are_codes and term_at not in (cells[0][0], cells[1][0]):  # DeepL's rows end in their languages' codes
        return None
    if translation_at is None:
        if term_at is not None:
            raise InvalidRequest(f"Its header has no column for {target}.")
        return None
    return term_at if term_at is not None else next(at for at, _ in cells if at != translation_at), translation_at
