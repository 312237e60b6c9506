"""Who is calling, and on what terms."""

import asyncio
import hashlib
import zlib
from collections.abc import Callable, Sequence
from typing import Literal

from seqserve.admission import tenants_file
from seqserve.admission.tenants_file import digest
from seqserve.contracts.context import DEFAULT_TENANT, UNAUTHENTICATED, Priority, RequestContext
from seqserve.contracts.settings import Settings
from seqserve.contracts.tenants import Tenant
from seqserve.errors import Forbidden, InvalidRequest, Unauthenticated
from seqserve.telemetry import logs, usage

Access = Literal["open", "api", "admin"]

_POLL_INTERVAL_S = 0.5
_KEYLESS = {name: Tenant(name) for name in (DEFAULT_TENANT, UNAUTHENTICATED)}


class Tenants:
    """Those of the tenants file, and one for each key of the environment that the file does not list."""

    def __init__(self, settings: Settings, listed: Sequence[Tenant] | None = None) -> None:
        """It reads the file, unless another process has done so and gives what is `listed`. Raises InvalidRequest."""
        self.on_change: Callable[[], None] = lambda: None
        self._path = path = settings.tenants
        self._needs_api_key = settings.needs_api_key
        keys = dict.fromkeys(settings.api_keys, False) | dict.fromkeys(settings.admin_keys, True)
        self._of_environment = [Tenant(_name(key), (digest(key),), admin) for key, admin in keys.items()]
        if listed is None:
            listed = tenants_file.parse(tenants_file.read(path), path) if path else []
        self.update(listed)

    def update(self, listed: Sequence[Tenant]) -> None:
        self.listed = listed
        # By digest, so that the time of a lookup tells nothing of a key.
        self._by_digest = {each: tenant for tenant in (*self._of_environment, *listed) for each in tenant.digests}
        self._by_name = _KEYLESS | {tenant.name: tenant for tenant in (*self._by_digest.values(), *listed)}
        for name in self.names:
            usage.of(name)  # a rate needs a sample before the first event
        self.on_change()

    async def watch(self) -> None:
        """Follow the file. A change counts once two reads agree, so that half of a file is never taken for all."""
        last: bytes | str | None = None
        settled = last
        while path := self._path:
            await asyncio.sleep(_POLL_INTERVAL_S)
            try:
                found: bytes | str = await asyncio.to_thread(tenants_file.read, path)
            except InvalidRequest as error:
                found = str(error)
            if found == last != settled:
                settled = found
                try:
                    if isinstance(found, str):
                        raise InvalidRequest(found)
                    if (listed := await asyncio.to_thread(tenants_file.parse, found, path)) != self.listed:
                        self.update(listed)
                        logs.log("info", "tenants changed", tenants=len(listed))
                    usage.TENANTS_FILE_REFUSED.set(0)
                except InvalidRequest as error:
                    usage.TENANTS_FILE_REFUSED.set(1)
                    logs.log("error", "tenants file refused", reason=f"{error} The last good one stays in force.")
            last = found

    @property
    def names(self) -> list[str]:
        """Of the tenants that a key or the file makes."""
        return [name for name in self._by_name if name not in _KEYLESS]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def get(self, name: str) -> Tenant:
        """Raises Forbidden for one that the tenants file no longer has."""
        if tenant := self._by_name.get(name):
            return tenant
        if self._path:
            raise Forbidden(f"The tenant {name!r} is no longer one of this server's; ask its operator.")
        return Tenant(name)

    def context(self, name: str, client: str = "", priority: Priority | None = None) -> RequestContext:
        """For work that was stored under a tenant's name. The facade applies its terms as they are at each call.

        Raises Forbidden, as `get` does.
        """
        tenant = self.get(name)
        return RequestContext(name, client, tenant.priority_of(priority), None, tenant.weight)

    def needs_key(self, access: Access) -> bool:
        return access == "admin" or (access == "api" and self._needs_api_key)

    def authenticate(self, access: Access, key: str | None, address: str) -> RequestContext:
        """Raises Unauthenticated for a missing or unknown key, and Forbidden for one that may not do this."""
        if access == "open":
            return RequestContext(UNAUTHENTICATED, address)
        if not self.needs_key(access):  # a key then proves nothing, but still tells clients at one address apart
            return RequestContext(DEFAULT_TENANT, f"{address} {zlib.crc32(digest(key)):x}" if key else address)
        if access == "admin" and not any(tenant.admin for tenant in self._by_digest.values()):
            raise Forbidden("This needs an admin key, and the server has none; start it with SEQSERVE_ADMIN_KEYS.")
        kind = "an admin key" if access == "admin" else "an API key"
        if not key:
            raise Unauthenticated(f"This request needs {kind}; send it as `Authorization: Bearer KEY`.")
        if (tenant := self.owner(key)) is None:
            raise Unauthenticated(f"The key is not one of this server's; ask its operator for {kind}.")
        if access == "admin" and not tenant.admin:
            raise Forbidden("An API key may not do this; use one of SEQSERVE_ADMIN_KEYS, or an admin tenant's.")
        return RequestContext(tenant.name, address, tenant.priority, None, tenant.weight)

    def owner(self, key: str) -> Tenant | None:
        return self._by_digest.get(digest(key))


def presented_key(authorization: str) -> str | None:
    """The key in an Authorization header."""
    scheme, _, key = authorization.strip().partition(" ")
    return key.strip() if scheme.lower() in ("bearer", "deepl-auth-key") else None


def client_address(forwarded_for: str | None, peer: str) -> str:
    """The first address of X-Forwarded-For, or else the connection's. Whoever invents some counts as many clients."""
    return (forwarded_for and forwarded_for[:64].partition(",")[0].strip()) or peer


def _name(key: str) -> str:
    """The same on every replica, and slow to find a key from."""
    return "key-" + hashlib.pbkdf2_hmac("sha256", digest(key), b"seqserve tenant", 10_000)[:6].hex()
