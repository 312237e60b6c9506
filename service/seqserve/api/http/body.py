"""A request's body: read within its limit, decompressed, and parsed as JSON."""

import codecs
import json
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import ByteSize
from pydantic_core import from_json

from seqserve.api import work
from seqserve.api.http.connection import Request
from seqserve.contracts.validation import quote
from seqserve.errors import InvalidRequest, TooLarge

LARGE = 256 << 10  # bytes from which work on a body goes to a thread

_MAX_CONTAINERS = 1 << 22  # a list takes three bytes of JSON and sixty of memory
_MAX_GZIP_MEMBERS = 64
_MAX_RATIO = 1032  # of deflate
_USUAL = 256 << 10  # bytes, decompressed
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_CHARSET = re.compile(r'charset\s*=\s*"?([\w.:-]+)', re.IGNORECASE)
_CHARSETS = re.compile(r"utf-(8|16|32)(-[bl]e)?|cp\d+|iso8859-\d+|koi8-.|mac-\w+|shift_jis|euc_..|gb\w+|big5")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


async def read(request: Request, limit: int, hold: Callable[[int], None]) -> bytes:
    """Raises TooLarge as soon as the declared, received or decompressed size is over `limit`.

    `hold` is told the size whenever the body has grown.
    """
    if int(request.headers.get("content-length", "").lstrip("0") or 0) > limit:
        raise _too_large(limit)
    body = await request.read()
    while len(body) <= limit and (request.unread or not request.is_whole):
        hold(len(body))
        body += await request.read()
    if len(body) > limit:
        raise _too_large(limit)
    hold(len(body))
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding in ("", "identity") or not body:
        return bytes(body)
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise InvalidRequest(f"The Content-Encoding {quote(encoding)} is not supported; use gzip, deflate or none.")
    try:
        data = await work.run(min(len(body) * _MAX_RATIO, _USUAL), decompress, bytes(body), min(limit, _USUAL))
    except TooLarge:  # only now is it known to belong with the large ones
        data = await work.run(limit, decompress, bytes(body), limit)
    hold(len(data))
    return data


def decompress(data: bytes, limit: int) -> bytes:
    """Read gzip, zlib or the bare stream that some clients call deflate, never making more than `limit` bytes."""
    has_header = data.startswith(b"\x1f\x8b") or (data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0)
    body = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        try:
            body += stream.decompress(data, limit + 1 - len(body))
        except zlib.error:
            break
        if len(body) > limit:
            raise _too_large(limit)
        if not stream.eof:
            break
        if not (data := stream.unused_data):
            return body
    raise InvalidRequest("The body cannot be decompressed; check that it is whole and matches its Content-Encoding.")


def parse_json(data: bytes, content_type: str, max_depth: int) -> Any:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or in the charset that `content_type` names."""
    if not data.startswith(b'{"') or "charset" in content_type.lower():
        data = decode(data, content_type).encode()
    _check_nesting(data, max_depth)
    try:
        return from_json(data, cache_strings=False)
    except ValueError as error:
        fault = str(error)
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
    try:
        name = codecs.lookup(stated[1][:20]).name
    except LookupError:
        name = ""
    if name == "ascii":
        return "utf-8"
    if not _CHARSETS.fullmatch(name):
        raise InvalidRequest(f"The charset {quote(stated[1])} is not supported; send UTF-8.")
    return "cp1252" if name == "iso8859-1" else name  # as browsers and Windows read it


def decode(data: bytes, content_type: str) -> str:
    stated = None if data.startswith(_MARKS) or b"\0" in data[:2] else charset(content_type)
    encoding = stated or json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InvalidRequest(
            f"The body is not valid {encoding.removesuffix('-sig').upper()} at byte {error.start}; save it as UTF-8, "
            "or name its encoding, as in `Content-Type: application/json; charset=windows-1252`."
        ) from None


def _check_nesting(data: bytes, max_depth: int) -> None:
    """Follow the brackets outside strings, before anything is built from them."""
    if data.count(b"[") + data.count(b"{") <= max_depth:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string, depth, containers = False, 0, 0
    for start in range(0, len(marks), LARGE):
        piece = marks[start : start + LARGE]
        quoted = np.logical_xor.accumulate(piece == ord('"')) ^ in_string
        changes = _DEPTH_CHANGE[piece] * ~quoted
        depths = depth + changes.cumsum()
        containers += int(np.count_nonzero(changes > 0))
        if depths.max() > max_depth:
            raise InvalidRequest(f"The JSON is nested more than {max_depth} deep; flatten it.")
        if containers > _MAX_CONTAINERS:
            raise TooLarge(f"The JSON has over {_MAX_CONTAINERS} lists and objects; send such tensors as binary data.")
        in_string, depth = quoted[-1], depths[-1]
