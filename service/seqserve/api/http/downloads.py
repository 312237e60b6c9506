"""A file as a reply."""

from collections.abc import AsyncGenerator
from urllib.parse import quote

from seqserve.api.http.endpoint import Response, Stream


def download(name: str, content: bytes, media_type: str) -> Response:
    """A browser saves it, and never runs it as one of this server's pages."""
    escaped = quote(name[-200:] or "translation", safe="", errors="replace").encode()
    headers = (
        (b"content-disposition", b"attachment; filename=\"%s\"; filename*=UTF-8''%s" % (escaped, escaped)),
        (b"content-security-policy", b"sandbox"),
        (b"x-content-type-options", b"nosniff"),
    )
    return Response(content, content_type=media_type.encode(), headers=headers)


def streamed(name: str, pieces: AsyncGenerator[bytes, None], media_type: str) -> Stream:
    """The same, for a stored file."""
    empty = download(name, b"", media_type)
    return Stream(pieces, ((b"content-type", empty.content_type), (b"cache-control", b"no-store"), *empty.headers))
