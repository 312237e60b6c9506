"""Glossaries: those of version 2 have one language pair, and those of version 3 several and can be edited.

Both are the stored glossaries of `/v1/glossaries`.
"""

import asyncio
import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from seqserve.api.http.compat.deepl.options import DIALECT, Code, base, find
from seqserve.api.http.endpoint import HttpExchange, Response, Route, to_json
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.glossaries import Dictionary, DictionaryInfo, Glossary, GlossaryInfo
from seqserve.contracts.validation import quote, validate
from seqserve.errors import InvalidRequest, NotFound, TooLarge

_DONE = Response(b"", 204)


class _Pair(BaseModel):
    source_lang: Code
    target_lang: Code


class _Entries(_Pair):
    entries: str
    entries_format: Literal["tsv", "csv"] = "tsv"


class _Single(_Entries):
    name: str = Field(min_length=1)


class _Multilingual(BaseModel):
    name: str = Field(min_length=1)
    dictionaries: list[_Entries] = Field(min_length=1, max_length=1000, fail_fast=True)


class _Change(BaseModel):
    name: str = ""
    dictionaries: list[_Entries] = Field([], max_length=1000, fail_fast=True)


async def create_single(exchange: HttpExchange) -> Response:
    given = validate(_Single, exchange.fields)
    info = await exchange.inference.glossaries.create(
        given.name, await _read(exchange, [given]), exchange.context, exchange.idempotency_key
    )
    return Response(to_json(_single(info)), 201)


async def list_single(exchange: HttpExchange) -> Response:
    infos = (await exchange.inference.glossaries.all(exchange.context)).glossaries
    return Response(to_json({"glossaries": [_single(info) for info in infos if _is_single(info)]}))


async def get_single(exchange: HttpExchange) -> Response:
    return Response(to_json(_single(await exchange.inference.glossaries.info(exchange.path["id"], exchange.context))))


async def get_single_entries(exchange: HttpExchange) -> Response:
    glossary = await exchange.inference.glossaries.read(exchange.path["id"], exchange.context)
    _single(glossary)
    entries = await asyncio.to_thread(_tsv, glossary.dictionaries[0])
    return Response(entries.encode(), content_type=b"text/tab-separated-values; charset=utf-8")


async def create(exchange: HttpExchange) -> Response:
    given = validate(_Multilingual, exchange.fields)
    info = await exchange.inference.glossaries.create(
        given.name, await _read(exchange, given.dictionaries), exchange.context, exchange.idempotency_key
    )
    return Response(to_json(_multilingual(info)), 201)


async def list_all(exchange: HttpExchange) -> Response:
    infos = (await exchange.inference.glossaries.all(exchange.context)).glossaries
    return Response(await asyncio.to_thread(lambda: to_json({"glossaries": list(map(_multilingual, infos))})))


async def get(exchange: HttpExchange) -> Response:
    return Response(
        to_json(_multilingual(await exchange.inference.glossaries.info(exchange.path["id"], exchange.context)))
    )


async def get_entries(exchange: HttpExchange) -> Response:
    pair = validate(_Pair, exchange.fields)
    own = _require(await exchange.inference.glossaries.read(exchange.path["id"], exchange.context), pair)
    entries = {"entries": await asyncio.to_thread(_tsv, own), "entries_format": "tsv"}
    return Response(to_json({"dictionaries": [_languages(own) | entries]}))


async def edit(exchange: HttpExchange) -> Response:
    """New entries join those that their language pair has."""
    given = validate(_Change, exchange.fields)
    additions = await _read(exchange, given.dictionaries)

    def change(glossary: Glossary) -> None:
        glossary.name = given.name or glossary.name
        for new in additions:
            _place(glossary.dictionaries, new).entries.update(new.entries)

    return Response(
        to_json(
            _multilingual(await exchange.inference.glossaries.update(exchange.path["id"], change, exchange.context))
        )
    )


async def replace_dictionary(exchange: HttpExchange) -> Response:
    [new] = await _read(exchange, [validate(_Entries, exchange.fields)])

    def change(glossary: Glossary) -> None:
        _place(glossary.dictionaries, new).entries = new.entries

    await exchange.inference.glossaries.update(exchange.path["id"], change, exchange.context)
    return Response(to_json(_languages(new) | {"entry_count": len(new.entries)}))


async def delete_dictionary(exchange: HttpExchange) -> Response:
    pair = validate(_Pair, exchange.fields)
    await exchange.inference.glossaries.update(
        exchange.path["id"], lambda glossary: glossary.dictionaries.remove(_require(glossary, pair)), exchange.context
    )
    return _DONE


async def delete(exchange: HttpExchange) -> Response:
    await exchange.inference.glossaries.delete(exchange.path["id"], exchange.context)
    return _DONE


def _require(glossary: Glossary, pair: _Pair) -> Dictionary:
    if own := find(glossary.dictionaries, pair.source_lang, pair.target_lang):
        return own
    raise NotFound(f"The glossary has no dictionary from {quote(pair.source_lang)} into {quote(pair.target_lang)}.")


def _place(dictionaries: list[Dictionary], new: Dictionary) -> Dictionary:
    """The one of `new`'s languages, which is added if there is none."""
    if not (own := find(dictionaries, new.source or "", new.target or "")):
        dictionaries.append(own := Dictionary(source=new.source, target=new.target, entries={}))
    return own


def _is_single(info: GlossaryInfo) -> bool:
    return len(info.pairs) == 1


def _single(info: GlossaryInfo) -> dict[str, Any]:
    if not _is_single(info):
        raise InvalidRequest(f"The glossary has {len(info.pairs)} language pairs; read it through /v3/glossaries.")
    described = _multilingual(info)
    [pair] = described.pop("dictionaries")
    return {**described, **pair, "ready": True}


def _multilingual(info: GlossaryInfo) -> dict[str, Any]:
    return {
        "glossary_id": info.id,
        "name": info.name,
        "creation_time": info.created.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),  # clients insist on the fraction
        "dictionaries": [_languages(pair) | {"entry_count": pair.entry_count} for pair in info.pairs],
    }


def _languages(pair: Dictionary | DictionaryInfo) -> dict[str, Any]:
    """`mul` is ISO 639's code for several languages: one of our own glossaries need name none."""
    return {"source_lang": base(pair.source or "mul"), "target_lang": base(pair.target or "mul")}


def _tsv(dictionary: Dictionary) -> str:
    return "\n".join("\t".join(side.replace("\t", " ") for side in entry) for entry in dictionary.entries.items())


async def _read(exchange: HttpExchange, given: Sequence[_Entries]) -> list[Dictionary]:
    size = sum(len(each.entries) for each in given)
    return await exchange.compute(size, _dictionaries, given, exchange.inference.settings.max_glossary_terms)


def _dictionaries(given: Sequence[_Entries], most_terms: int) -> list[Dictionary]:
    made: dict[tuple[str, str], dict[str, str]] = {}
    count = 0
    for each in given:
        entries = made.setdefault((base(each.source_lang), base(each.target_lang)), {})
        for line, term, translation in _rows(each):
            if (count := count + 1) > most_terms:
                raise TooLarge(f"The glossary has over {most_terms} terms, which is the limit; make it smaller.")
            if entries.setdefault(term, translation) != translation:
                raise InvalidRequest(f"Line {line} of `entries` gives {quote(term)} a second translation; keep one.")
        if not entries:
            raise InvalidRequest(
                f"`entries` has no terms from {quote(each.source_lang)} into {quote(each.target_lang)}."
            )
    return [Dictionary.model_construct(source=pair[0], target=pair[1], entries=own) for pair, own in made.items()]


def _rows(given: _Entries) -> Iterator[tuple[int, str, str]]:
    """A row of CSV may name its two languages after its terms, and is left out if they are others."""
    is_csv, pair = given.entries_format == "csv", [base(given.source_lang), base(given.target_lang)]
    lines = io.StringIO(given.entries.removeprefix("\ufeff"), newline="")
    rows = (
        csv.reader(lines, skipinitialspace=True) if is_csv else csv.reader(lines, "excel-tab", quoting=csv.QUOTE_NONE)
    )
    try:
        for row in rows:
            checkpoint()
            cells = [cell.strip() for cell in row[:2]] + [base(cell.strip()) for cell in row[2:20] if cell.strip()]
            if not any(cells):
                continue
            if len(cells) not in ((2, 4) if is_csv else (2,)):
                raise csv.Error
            if cells[2:] in ([], pair):
                yield rows.line_num, cells[0], cells[1]
    except csv.Error:
        separator = "a comma" if is_csv else "a tab"
        raise InvalidRequest(
            f"Line {rows.line_num} of `entries` is not a term, {separator} and a translation."
        ) from None


ROUTES = [
    Route(verb, path, handler, dialect=DIALECT)
    for verb, path, handler in (
        ("POST", "/v2/glossaries", create_single),
        ("GET", "/v2/glossaries", list_single),
        ("GET", "/v2/glossaries/{id}", get_single),
        ("DELETE", "/v2/glossaries/{id}", delete),
        ("GET", "/v2/glossaries/{id}/entries", get_single_entries),
        ("POST", "/v3/glossaries", create),
        ("GET", "/v3/glossaries", list_all),
        ("GET", "/v3/glossaries/{id}", get),
        ("PATCH", "/v3/glossaries/{id}", edit),
        ("DELETE", "/v3/glossaries/{id}", delete),
        ("GET", "/v3/glossaries/{id}/entries", get_entries),
        ("PUT", "/v3/glossaries/{id}/dictionaries", replace_dictionary),
        ("DELETE", "/v3/glossaries/{id}/dictionaries", delete_dictionary),
    )
]
