"""Who may call what."""

import hashlib
import hmac
from typing import Literal

from seqserve.contracts.settings import Settings
from seqserve.errors import Forbidden, Unauthenticated

Access = Literal["open", "api", "admin"]


class Keys:
    """An admin key also serves as an API key."""

    def __init__(self, settings: Settings) -> None:
        self._api = [_digest(key) for key in settings.api_keys]
        self._admin = [_digest(key) for key in settings.admin_keys]

    def are_needed(self, access: Access) -> bool:
        return access == "admin" or (access == "api" and bool(self._api))

    def check(self, access: Access, key: str | None) -> None:
        """Raises Unauthenticated for a missing or unknown key, and Forbidden for one that may not do this."""
        if not self.are_needed(access):
            return
        if access == "admin" and not self._admin:
            raise Forbidden("Loading and unloading are switched off; start the server with SEQSERVE_ADMIN_KEYS.")
        kind = "an admin key" if access == "admin" else "an API key"
        if not key:
            raise Unauthenticated(f"This request needs {kind}; send it as `Authorization: Bearer KEY`.")
        digest = _digest(key)
        is_api, is_admin = _among(digest, self._api), _among(digest, self._admin)
        if not is_api and not is_admin:
            raise Unauthenticated(f"The key is not one of this server's; ask its operator for {kind}.")
        if access == "admin" and not is_admin:
            raise Forbidden("An API key may not load or unload models; use one of SEQSERVE_ADMIN_KEYS.")


def presented(authorization: str) -> str | None:
    """The key in an Authorization header."""
    scheme, _, key = authorization.strip().partition(" ")
    return key.strip() if scheme.lower() in ("bearer", "deepl-auth-key") else None


def _digest(key: str) -> bytes:
    """Digests are all as long, so comparing them does not give away a key's length."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def _among(digest: bytes, digests: list[bytes]) -> bool:
    return sum(hmac.compare_digest(digest, known) for known in digests) > 0  # `any` would stop at the match
