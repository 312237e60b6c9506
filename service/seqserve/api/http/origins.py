"""Which web pages may call the server. A browser sends any page's requests, even to loopback, and names the page."""

import ipaddress
from collections.abc import Mapping
from functools import lru_cache

from seqserve.contracts.settings import Settings
from seqserve.contracts.validation import quote
from seqserve.errors import Forbidden


class Origins:
    """Programs send neither Origin nor Sec-Fetch-Site, and pass."""

    def __init__(self, settings: Settings) -> None:
        self._origins = {origin.rstrip("/").lower() for origin in settings.cors_origins}
        self._hosts = {_name(host) for host in settings.allowed_hosts}
        # Elsewhere a key protects it, or it has names that it cannot know.
        self._checks_host = settings.is_loopback and not settings.needs_api_key and "*" not in self._hosts
        self._is_own = lru_cache(maxsize=64)(self._answers_to)

    def check(self, headers: Mapping[str, str], verb: str, is_open: bool, runs_task: bool) -> None:
        """Raises Forbidden."""
        if self._checks_host and not self._is_own(host := headers.get("host", "")):
            raise Forbidden(f"This server does not answer to {quote(_name(host))}; add that to --allowed-hosts.")
        if ("origin" not in headers and "sec-fetch-site" not in headers) or self._is_trusted(headers):
            return
        # A link changes nothing, and the page that has it cannot read the reply.
        is_link = headers.get("sec-fetch-mode") == "navigate" and not runs_task
        if verb not in ("GET", "HEAD") or not (is_open or is_link):
            page = f"at {quote(headers['origin'])}" if "origin" in headers else "on another origin"
            raise Forbidden(f"A page {page} may not call this server; add its origin to --cors-origins.")

    def _is_trusted(self, headers: Mapping[str, str]) -> bool:
        origin, site = headers.get("origin", "").lower(), headers.get("sec-fetch-site")
        if "*" in self._origins or origin in self._origins:
            return True
        if site:  # the browser's own word, which holds whatever a proxy does to Host
            return site in ("same-origin", "none")
        # Browsers send none over plain HTTP, except to loopback.
        hosts = headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0].strip()
        return origin.partition("://")[2] in {host.lower() for host in hosts if host}

    def _answers_to(self, host: str) -> bool:
        """A page whose own name is pointed at loopback is of the same origin to the browser. An address cannot be."""
        name = _name(host)
        if name in ("", "localhost") or name.endswith(".localhost") or name in self._hosts:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def _name(host: str) -> str:
    """Without a scheme or a port."""
    host = host.strip().lower().rpartition("://")[2].rstrip("/")
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return (host.partition(":")[0] if host.count(":") == 1 else host).rstrip(".")
