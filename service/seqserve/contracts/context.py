"""Whose request it is, and how urgent."""

from typing import Literal

from msgspec import Struct

Priority = Literal["interactive", "batch"]

DEFAULT_TENANT = "default"  # everyone, on a server with no keys and in Python
UNAUTHENTICATED = "unauthenticated"  # the tenant of open routes, and of a body that has yet to show its key


class RequestContext(Struct, frozen=True, array_like=True, gc=False):
    """Made once, after authentication, and passed along with the request and with each of its jobs.

    A caller is one client of one tenant. Whatever is shared is divided among tenants, and then among their clients.
    """

    tenant: str = DEFAULT_TENANT
    client: str = ""  # its address
    priority: Priority | None = None  # None leaves it to the request. A job always has one, unless a worker made it
    deadline: float | None = None  # on the clock of `time.monotonic`, which the server's processes share
    weight: int = 1  # the tenant's turns, for each turn of a tenant of weight 1

    @property
    def is_batch(self) -> bool:
        return self.priority == "batch"


DEFAULT_CONTEXT = RequestContext()
