"""Documents: uploaded, asked after, and fetched."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import PurePosixPath

from pydantic import BaseModel, Field

from seqserve.api.http.compat.deepl.options import DIALECT, Options, stated
from seqserve.api.http.compat.documents import Upload, download, findings
from seqserve.api.http.endpoint import HttpExchange, Response, Route, Stream, to_json
from seqserve.contracts.validation import validate
from seqserve.errors import InvalidRequest, Unavailable
from seqserve.formats import FORMATS
from seqserve.store.jobs import Status

_STATES = {"queued": "queued", "running": "translating", "done": "done", "failed": "error"}


class _Upload(Upload, Options):
    filename: str = ""
    output_format: str = ""


class _Handle(BaseModel):
    document_key: str = Field(max_length=200)


async def upload(exchange: HttpExchange) -> Response:
    exchange.fields = stated(exchange.fields, _Upload.model_fields)
    given = await exchange.form(_Upload)
    name = given.filename or exchange.file_name()
    if given.output_format and _format(f".{given.output_format}") != _format(PurePosixPath(name).suffix):
        raise InvalidRequest("The option 'output_format' is not supported: a translation has its source's format.")
    glossary = await given.glossary(exchange)
    request = given.request(name, source=given.source_lang, target=given.target_lang, glossary=glossary)
    id, key = await exchange.inference.documents.submit(request, exchange.context, exchange.idempotency_key)
    return Response(to_json({"document_id": id, "document_key": key}))


def _format(suffix: str) -> str:
    return next((name for name, format in FORMATS.items() if suffix.lower() in format.suffixes), suffix.lower())


async def status(exchange: HttpExchange) -> Response:
    document = await _document(exchange)
    reply: dict[str, object] = {"document_id": exchange.path["id"], "status": _STATES[document.state]}
    if document.state == "done":
        reply |= {"billed_characters": document.characters, **findings(document)}
    elif document.state == "failed":
        reply |= {"error_message": document.error, "message": document.error}
    return Response(to_json(reply))


async def result(exchange: HttpExchange) -> Stream:
    document, documents, id = await _document(exchange), exchange.inference.documents, exchange.path["id"]
    if document.state == "failed":
        raise InvalidRequest(f"The document could not be translated. {document.error}")
    if document.state != "done":
        raise Unavailable("The document is not translated yet; fetch it when its status is done.")

    async def pieces() -> AsyncGenerator[bytes, None]:
        async with aclosing(documents.content(id)) as content:
            async for piece in content:
                yield piece
        if exchange.verb != "HEAD":
            await documents.fetched(id)

    return download(document, pieces())


async def _document(exchange: HttpExchange) -> Status:
    key = validate(_Handle, exchange.fields).document_key
    return await exchange.inference.documents.status(exchange.path["id"], key, exchange.context)


ROUTES = [
    Route("POST", "/v2/document", upload, dialect=DIALECT, request=_Upload, limit=lambda s: s.max_file_bytes),
    Route("POST GET", "/v2/document/{id}", status, dialect=DIALECT),
    Route("POST GET", "/v2/document/{id}/result", result, dialect=DIALECT),
]
