"""Who is calling, and whether they may."""

import hashlib
import zlib
from typing import Literal

from seqserve.contracts.context import DEFAULT_TENANT, RequestContext
from seqserve.contracts.settings import Settings
from seqserve.errors import Forbidden, Unauthenticated

Access = Literal["open", "api", "admin"]

UNAUTHENTICATED = "unauthenticated"  # the tenant of open routes, and of a body that has yet to show its key


class Tenants:
    """Each key is a tenant. An admin key also serves as an API key."""

    def __init__(self, settings: Settings) -> None:
        self._has_api_keys = bool(settings.api_keys)
        # By digest, so that the time of a lookup tells nothing of a key.
        self._names = {_digest(key): _name(key) for key in (*settings.api_keys, *settings.admin_keys)}
        self._admins = {self._names[_digest(key)] for key in settings.admin_keys}

    def needs_key(self, access: Access) -> bool:
        return access == "admin" or (access == "api" and self._has_api_keys)

    def authenticate(self, access: Access, key: str | None, address: str) -> RequestContext:
        """Raises Unauthenticated for a missing or unknown key, and Forbidden for one that may not do this."""
        if access == "open":
            return RequestContext(UNAUTHENTICATED, address)
        if not self.needs_key(access):  # a key then proves nothing, but still tells clients at one address apart
            return RequestContext(DEFAULT_TENANT, f"{address} {zlib.crc32(_digest(key)):x}" if key else address)
        if access == "admin" and not self._admins:
            raise Forbidden("Loading and unloading are switched off; start the server with SEQSERVE_ADMIN_KEYS.")
        kind = "an admin key" if access == "admin" else "an API key"
        if not key:
            raise Unauthenticated(f"This request needs {kind}; send it as `Authorization: Bearer KEY`.")
        if (name := self._names.get(_digest(key))) is None:
            raise Unauthenticated(f"The key is not one of this server's; ask its operator for {kind}.")
        if access == "admin" and name not in self._admins:
            raise Forbidden("An API key may not load or unload models; use one of SEQSERVE_ADMIN_KEYS.")
        return RequestContext(name, address)


def presented_key(authorization: str) -> str | None:
    """The key in an Authorization header."""
    scheme, _, key = authorization.strip().partition(" ")
    return key.strip() if scheme.lower() in ("bearer", "deepl-auth-key") else None


def client_address(forwarded_for: str | None, peer: str) -> str:
    """The first address of X-Forwarded-For, or else the connection's. Whoever invents some counts as many clients."""
    return (forwarded_for and forwarded_for[:64].partition(",")[0].strip()) or peer


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def _name(key: str) -> str:
    """The same on every replica, and slow to find a key from."""
    return "key-" + hashlib.pbkdf2_hmac("sha256", _digest(key), b"seqserve tenant", 10_000)[:6].hex()
