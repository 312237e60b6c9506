"""How a task's replies and events are written. They are plain JSON, unless their type is registered here."""

import base64
from collections.abc import Callable, Iterator
from functools import partial, singledispatch

from pydantic import BaseModel

from seqserve.api.http import tensor_json
from seqserve.api.http.downloads import download
from seqserve.api.http.endpoint import Events, Headers, HttpExchange, Response, event, to_json
from seqserve.contracts.files import TranslateFileReply
from seqserve.contracts.schema import PredictReply

_BASE64_PIECE_BYTES = 3 << 18  # a multiple of three has no padding


@singledispatch
async def response_of(reply: BaseModel, exchange: HttpExchange) -> Response:
    return Response(to_json(reply))


@singledispatch
async def events_of(item: BaseModel, name: str, exchange: HttpExchange) -> Events:
    """One server-sent event, in one or more pieces."""
    yield event(name, item)


@response_of.register
async def _tensors(reply: PredictReply, exchange: HttpExchange) -> Response:
    size = sum([len(tensor.data) for tensor in reply.outputs.values()])
    return Response(await exchange.compute(size, _tensors_json, reply, exchange.inference.settings.max_values))


def _tensors_json(reply: PredictReply, max_values: int) -> bytes:
    outputs = tensor_json.encode(reply.outputs, max_values)
    warnings = {"warnings": reply.warnings} if reply.warnings else {}
    return to_json({"model": reply.model, "version": reply.version, "outputs": outputs} | warnings)


@response_of.register
async def _file(reply: TranslateFileReply, exchange: HttpExchange) -> Response:
    """The file itself, or JSON if `Accept` asks for it."""
    flagged = ((b"x-seqserve-flagged", b"%d" % len(reply.flagged)),)
    if "application/json" in exchange.headers.get("accept", "").lower():
        return Response(await exchange.compute(len(reply.content), b"".join, _pieces(to_json, reply)), headers=flagged)
    response = download(reply.name, reply.content, reply.media_type)
    return response._replace(headers=response.headers + flagged + warning_headers(reply.warnings))


def warning_headers(warnings: list[str]) -> Headers:
    """For a reply whose body has no place for them."""
    return tuple((b"x-seqserve-warning", each.encode("unicode_escape")) for each in warnings)


@events_of.register
async def _file_event(item: TranslateFileReply, name: str, exchange: HttpExchange) -> Events:
    pieces = _pieces(partial(event, name), item)
    while piece := await exchange.compute(len(item.content), lambda: next(pieces, b"")):
        yield piece


def _pieces(encode: Callable[[TranslateFileReply], bytes], reply: TranslateFileReply) -> Iterator[bytes]:
    """What `encode` would give, with no step so long that its hold on the GIL stalls the loop."""
    before, name, after = encode(reply.model_copy(update={"content": b""})).partition(b'"content":"')
    yield before + name
    for start in range(0, len(reply.content), _BASE64_PIECE_BYTES):
        yield base64.b64encode(reply.content[start : start + _BASE64_PIECE_BYTES])
    yield after
