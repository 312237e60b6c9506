"""A tenant's terms, and what it has used."""

from msgspec import Struct
from pydantic import BaseModel, Field

from seqserve.contracts.context import Priority


class Tenant(Struct, frozen=True):
    """It holds no key, only their SHA-256 digests. None is no limit."""

    name: str
    digests: tuple[bytes, ...] = ()
    admin: bool = False
    models: frozenset[str] | None = None
    priority: Priority | None = None
    weight: int = 1
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None

    @property
    def has_quota(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)

    def priority_of(self, asked: Priority | None) -> Priority | None:
        """Work may ask for a lower priority than its tenant's, and never for a higher."""
        return asked if asked == "batch" else self.priority or asked


class TenantUsage(BaseModel):
    """What a tenant has used of one replica since that started."""

    tenant: str
    requests: int = Field(description="Those that were answered, in whole or in part.")
    input_tokens: int
    output_tokens: int
    audio_seconds: float
