"""How tenants share a limit on what is stored: half of it is reserved in equal parts, and the rest is for anyone."""

from collections import Counter
from collections.abc import Collection


def fits(held: Counter[str | None], tenant: str | None, more: int, limit: int, tenants: Collection[str]) -> bool:
    """Whether `tenant` may hold `more`, and still leave each of the other `tenants` its part."""
    part, free = limit // (2 * len(tenants) or 1), limit - held.total() - more
    reserved = sum(max(part - held[other], 0) for other in tenants if other != tenant)
    return free >= (0 if held[tenant] + more <= part else reserved)
