"""Which other origins' pages a browser lets call us."""

from collections.abc import Collection

from seqserve.api.http.connection import Headers, Request

_EXPOSED = b"X-Request-ID, Retry-After, Inference-Header-Content-Length, Content-Disposition, "
_EXPOSED += b"X-Seqserve-Flagged, X-Seqserve-Warning"


class Cors:
    def __init__(self, origins: Collection[str], verbs: Collection[str]) -> None:
        self._origins = {origin.rstrip("/") for origin in origins}
        self._verbs = ", ".join(sorted(verbs)).encode()

    def headers(self, request: Request) -> Headers:
        origin = "*" if "*" in self._origins else request.headers.get("origin")
        if origin not in self._origins:
            return ((b"vary", b"Origin"),)
        allowed = (b"vary", b"Origin"), (b"access-control-allow-origin", origin.encode("latin-1"))
        if not is_preflight(request):
            return (*allowed, (b"access-control-expose-headers", _EXPOSED))
        wanted = request.headers.get("access-control-request-headers", "")
        return (
            *allowed,
            (b"access-control-allow-methods", self._verbs),
            (b"access-control-allow-headers", wanted.encode("latin-1")),
            (b"access-control-max-age", b"600"),
        )


def is_preflight(request: Request) -> bool:
    return request.verb == "OPTIONS" and "access-control-request-method" in request.headers
