"""The route that translates a file."""

import base64
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from urllib.parse import quote

from seqserve.api import work
from seqserve.api.http.endpoint import Events, HttpExchange, Response, Route, event, to_json
from seqserve.contracts.files import Progress, TranslateFileReply, TranslateFileRequest

_PIECE = 3 << 18  # bytes; a multiple of three has no padding in base64


async def translate_file(exchange: HttpExchange) -> Response | Events:
    """Translate a file, changing only its text for people. The reply is the file, or JSON if `Accept` asks for it."""
    request = await exchange.form(TranslateFileRequest)
    request.name = request.name or exchange.file_name()[-1000:]
    exchange.body = b""
    if request.stream:
        return _events(exchange, request)
    reply = await exchange.run(exchange.inference.translate_file, request)
    flagged = ((b"x-seqserve-flagged", b"%d" % len(reply.flagged)),)
    if "application/json" in exchange.headers.get("accept", "").lower():
        return Response(await work.run(len(reply.content), b"".join, _pieces(to_json, reply)), headers=flagged)
    response = download(reply.name, reply.content, reply.media_type)
    warnings = tuple((b"x-seqserve-warning", each.encode("unicode_escape")) for each in reply.warnings)
    return response._replace(headers=response.headers + flagged + warnings)


def download(name: str, content: bytes, media_type: str) -> Response:
    """A browser saves it, and never runs it as one of this server's pages."""
    escaped = quote(name[-200:] or "translation", safe="", errors="replace").encode()
    headers = (
        (b"content-disposition", b"attachment; filename=\"%s\"; filename*=UTF-8''%s" % (escaped, escaped)),
        (b"content-security-policy", b"sandbox"),
        (b"x-content-type-options", b"nosniff"),
    )
    return Response(content, content_type=media_type.encode(), headers=headers)


async def _events(exchange: HttpExchange, request: TranslateFileRequest) -> Events:
    async with aclosing(exchange.stream(request)) as stream:
        async for item in stream:
            if isinstance(item, TranslateFileReply):
                pieces = _pieces(partial(event, "result"), item)
                while piece := await work.run(len(item.content), next, pieces, b""):
                    yield piece
            else:
                yield event("progress", item) if isinstance(item, Progress) else b""


def _pieces(encode: Callable[[TranslateFileReply], bytes], reply: TranslateFileReply) -> Iterator[bytes]:
    """What `encode` would give, with no step so long that its hold on the GIL stalls the loop."""
    before, name, after = encode(reply.model_copy(update={"content": b""})).partition(b'"content":"')
    yield before + name
    for start in range(0, len(reply.content), _PIECE):
        yield base64.b64encode(reply.content[start : start + _PIECE])
    yield after


ROUTES = [
    Route(
        "POST",
        "/v1/translate/file",
        translate_file,
        method="translate_file",
        request=TranslateFileRequest,
        reply=TranslateFileReply,
        limit=lambda settings: settings.max_file_bytes,
        media_types=("*/*",),
    )
]
