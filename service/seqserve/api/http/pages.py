"""The playground and the API's reference: plain files, which load nothing from another host."""

from functools import cache
from importlib.resources import files

from seqserve.api.http.endpoint import HttpExchange, Response, Route
from seqserve.contracts.validation import quote
from seqserve.errors import NotFound

_MEDIA_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
}
_HEADERS = (
    (b"content-security-policy", b"default-src 'self'; frame-ancestors 'none'"),
    (b"cache-control", b"no-cache"),
)


async def playground(exchange: HttpExchange) -> Response:
    return _page(exchange.path.get("file", "index.html"))


async def reference(exchange: HttpExchange) -> Response:
    return _page("reference.html")


def _page(name: str) -> Response:
    if (content := _files().get(name)) is None:
        raise NotFound(f"The playground has no file {quote(name)}; open / instead.")
    return Response(content, content_type=_MEDIA_TYPES[name.rpartition(".")[2]], headers=_HEADERS)


@cache
def _files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in files(__package__).joinpath("playground").iterdir()}


ROUTES = [
    Route("GET", "/", playground, "open"),
    Route("GET", "/docs", reference, "open"),
    Route("GET", "/playground/{file}", playground, "open", is_probe=True),
]
