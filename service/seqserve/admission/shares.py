"""How much of something bounded each caller holds, and who may still have some when it is used up."""

from seqserve.contracts.context import RequestContext


class Shares:
    """Once the limit is reached, only callers under their equal share get more, so those who hold most cannot lock out
    the rest. The total may therefore pass the limit, until they have given some back.
    """

    def __init__(self) -> None:
        self.total = 0
        self._held: dict[str, dict[str, int]] = {}  # by tenant and client; never 0

    def held(self, context: RequestContext) -> int:
        clients = self._held.get(context.tenant)
        return clients.get(context.client, 0) if clients else 0

    def add(self, context: RequestContext, amount: int) -> None:
        """A negative amount gives back."""
        if not amount:
            return
        self.total += amount
        clients = self._held.get(context.tenant) or self._held.setdefault(context.tenant, {})
        if held := clients.get(context.client, 0) + amount:
            clients[context.client] = held
        elif len(clients) > 1:
            del clients[context.client]
        else:
            del self._held[context.tenant]

    def has_room(self, context: RequestContext, amount: int, limit: int) -> bool:
        """A tenant that holds nothing always has."""
        if self.total + amount <= limit or not (clients := self._held.get(context.tenant)):
            return True
        share = limit // len(self._held) // (len(clients) + (context.client not in clients))
        return clients.get(context.client, 0) + amount <= share
