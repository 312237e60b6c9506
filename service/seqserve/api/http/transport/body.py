"""A request's body: read within its limit, decompressed, and parsed as JSON."""

import codecs
import io
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ByteSize
from pydantic_core import from_json

from seqserve.admission.controller import SMALL_BODY_BYTES
from seqserve.api.exchange import Exchange
from seqserve.api.http.transport.connection import Request
from seqserve.api.values import Tally
from seqserve.contracts import charsets
from seqserve.contracts.cancellation import checkpoint
from seqserve.contracts.settings import MAX_VALUES
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge

_MAX_FIELDS = 10_000
_PIECE = 64 << 10
_TRIAL_SIZES = (SMALL_BODY_BYTES, 256 << 10, 4 << 20)  # only decompressing a body tells how large it is
_MAX_GZIP_MEMBERS = 64
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_STRUCTURE = _NOT_BRACKETS.replace(b'"', b"")
_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_CHARSET = re.compile(r'charset\s*=\s*"?([\w.:-]+)', re.IGNORECASE)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


async def read(request: Request, exchange: Exchange, limit: int, cost: Callable[[int], int]) -> bytes:
    """Raises TooLarge as soon as the declared, received or decompressed size is over `limit`.

    The exchange's permit holds what has come, and reserves the `cost` of a size before so much is read.
    """
    permit = exchange.permit
    if (declared := int(request.headers.get("content-length", "").lstrip("0") or 0)) > limit:
        raise _too_large(limit)
    if (expected := cost(declared)) > SMALL_BODY_BYTES:
        await permit.reserve(expected)
    body = await request.read()
    if not request.is_whole:
        received = io.BytesIO()  # it gives its bytes without a copy, which for an upload would stall the loop
        received.write(body)
        while received.tell() <= limit and not request.is_whole:
            permit.hold(received.tell())
            await permit.reserve(cost(received.tell()))
            received.write(await request.read())
        body = received.getvalue()
    if len(body) > limit:
        raise _too_large(limit)
    permit.hold(len(body))
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding in ("", "identity") or not body:
        return body
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise InvalidRequest(f"The Content-Encoding {quote(encoding)} is not supported; use gzip, deflate or none.")
    for most in sorted({min(size, limit) for size in (*_TRIAL_SIZES, limit)}):
        await permit.reserve(cost(most))
        with suppress(TooLarge):
            data = await exchange.compute(most, decompress, body, most)
            permit.hold(len(data))
            return data
    raise _too_large(limit)


def decompress(data: bytes, limit: int) -> bytes:
    """Read gzip, zlib or the bare stream that some clients call deflate, never making more than `limit` bytes."""
    has_header = data.startswith(b"\x1f\x8b") or (data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0)
    body, source = io.BytesIO(), io.BytesIO(data)
    with suppress(zlib.error):
        for _ in range(_MAX_GZIP_MEMBERS):
            stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            while not stream.eof:
                checkpoint()
                piece = stream.unconsumed_tail or source.read(_PIECE)
                if not body.write(stream.decompress(piece, min(limit + 1 - body.tell(), 16 * _PIECE))) and not piece:
                    raise zlib.error
                if body.tell() > limit:
                    raise _too_large(limit)
            if source.seek(-len(stream.unused_data), io.SEEK_CUR) == len(data):
                return body.getvalue()
    raise InvalidRequest("The body cannot be decompressed; check that it is whole and matches its Content-Encoding.")


def parse_json(data: bytes, content_type: str, max_depth: int, max_values: int = MAX_VALUES) -> Any:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or in the charset that `content_type` names."""
    if (not data.startswith(b'{"') or ";" in content_type) and _encoding(data, content_type) != "utf-8":
        data = decode(data, content_type).encode()
    if 2 * len(data) > max_values or _depth_bound(data) > max_depth:
        _count(data, max_depth, Tally(max_values))
    try:
        value = from_json(data, cache_strings=False)
    except ValueError as error:
        fault = str(error)
    else:
        if type(value) is dict and len(value) > _MAX_FIELDS:
            raise TooLarge(f"The body has over {_MAX_FIELDS} fields; send only those that the route takes.")
        return value
    if not decode(data, "").strip():
        raise InvalidRequest("The body is empty; send a JSON object.")
    if "surrogate" in fault or "hex escape" in fault:
        raise InvalidRequest(f"The body has a lone surrogate, which is half a character ({fault}); send the whole one.")
    raise InvalidRequest(f"The body is not valid JSON ({fault}); send plain JSON, with no comments.")


def looks_like_json(data: bytes) -> bool:
    return data[:256].lstrip(b" \t\r\n\0" + b"".join(_MARKS)).startswith(b"{")


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over this route's limit of {ByteSize(limit).human_readable()}; send it in parts.")


def charset(content_type: str) -> str | None:
    if not (stated := _CHARSET.search(content_type)):
        return None
    if not (name := charsets.lookup(stated[1])):
        raise InvalidRequest(f"The charset {quote(stated[1])} is not supported; send UTF-8.")
    return {"ascii": "utf-8", "iso8859-1": "cp1252"}.get(name, name)  # as browsers and Windows read them


def decode(data: bytes, content_type: str) -> str:
    try:
        return charsets.decode(data, _encoding(data, content_type)).text
    except UnicodeDecodeError as error:
        encoding = _encoding(data, content_type).removesuffix("-sig").upper()
        raise InvalidRequest(
            f"The body is not valid {encoding} at byte {error.start}; save it as UTF-8, "
            "or name its encoding, as in `Content-Type: application/json; charset=windows-1252`."
        ) from None


def _encoding(data: bytes, content_type: str) -> str:
    return charsets.unicode_form(data) or charset(content_type) or "utf-8"


def _depth_bound(data: bytes) -> int:
    """No JSON is nested deeper than this: of all the innermost lists, only one lies on a path from the top."""
    outline = data.translate(None, _NOT_STRUCTURE)
    return outline.count(b"[") + outline.count(b"{") - outline.count(b"[]") + 1


def _count(data: bytes, max_depth: int, tally: Tally) -> None:
    """Follow the strings and brackets, before anything is built from them."""
    in_string, is_escaped, depth = False, False, 0
    for start in range(0, len(data), _PIECE):
        checkpoint()
        piece = data[start + is_escaped : start + _PIECE].replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped = piece.endswith(b"\\")
        parts = piece.split(b'"')
        outside = b"".join(parts[in_string::2])
        changes = np.frombuffer(outside.translate(_DEPTH_CHANGE, _NOT_BRACKETS), np.int8)
        if depth + changes.cumsum().max(initial=0) > max_depth:
            raise InvalidRequest(f"The JSON is nested more than {max_depth} deep; flatten it.")
        objects = (len(parts) - in_string) // 2 + int(np.count_nonzero(changes > 0))
        tally.add(outside.count(b",") - objects, objects, len(piece) - len(outside) - len(parts))
        in_string, depth = in_string ^ (len(parts) % 2 == 0), depth + int(changes.sum())
