"""Deficit round robin over tenants, then a tenant's clients, then a client's two priorities, and then their items."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

from seqserve.contracts.context import RequestContext

Item = TypeVar("Item", bound=Hashable)

BATCH_COST = 4  # times that of interactive work, so batch work keeps a fifth of the turns beside it
_MAX_HEADS = 64  # clients of a tenant whose next item `heads` gives


class _Flow(OrderedDict[Any, "_Flow"]):
    """Its members, in the order of their turns. It has its turn for as long as its deficit is positive."""

    __slots__ = ("deficit", "quantum")
    deficit: int
    quantum: int


class FairQueue(Generic[Item]):
    """With k tenants of weight 1 waiting, a new tenant's first item is next after at most k others.

    An item may stand for many pieces of work: `peek` at it, `charge` it for each piece, and `remove` it after the last.
    """

    def __init__(self) -> None:
        self._tenants = _Flow()
        self._places: dict[Item, tuple[RequestContext, _Flow, _Flow, _Flow]] = {}  # its tenant, client and priority

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, item: Item) -> bool:
        return item in self._places

    def __iter__(self) -> Iterator[Item]:
        """In the order in which they were added."""
        return iter(self._places)

    def add(self, item: Item, context: RequestContext, first: bool = False) -> None:
        """The item must not be in the queue. With `first`, it goes before its caller's others of that priority."""
        tenant = self._tenants.get(context.tenant) or _join(self._tenants, context.tenant, context.weight)
        client = tenant.get(context.client) or _join(tenant, context.client)
        priority = client.get(is_batch := context.priority == "batch") or _join(client, is_batch)
        _join(priority, item)
        if first:
            priority.move_to_end(item, last=False)
        self._places[item] = context, tenant, client, priority

    def remove(self, item: Item) -> None:
        """It need not be in the queue."""
        if place := self._places.pop(item, None):
            context, tenant, client, priority = place
            del priority[item]
            if not priority:
                del client[context.is_batch]
                if not client:
                    del tenant[context.client]
                    if not tenant:
                        del self._tenants[context.tenant]

    def peek(self) -> Item:
        """The item whose turn it is. The queue must not be empty."""
        flow = self._tenants
        while flow:
            for key, member in flow.items():  # noqa: B007
                break
            if member.deficit > 0:
                flow = member
            elif len(flow) == 1:  # no debt is owed to nobody
                member.deficit, flow = member.quantum, member
            else:
                member.deficit += member.quantum
                flow.move_to_end(key)
        item: Item = key
        return item

    def charge(self, item: Item, cost: int) -> None:
        context, tenant, client, priority = self._places[item]
        priority[item].deficit -= cost
        cost *= BATCH_COST if context.priority == "batch" else 1
        tenant.deficit -= cost
        client.deficit -= cost
        priority.deficit -= cost

    def pop(self, cost: int = 1) -> Item:
        self.charge(item := self.peek(), cost)
        self.remove(item)
        return item

    def heads(self) -> Iterator[Item]:
        """The next interactive item of each caller that is near its turn."""
        for tenant in self._tenants.values():
            for client in islice(tenant.values(), _MAX_HEADS):
                yield from islice(client.get(False, ()), 1)


def _join(flow: _Flow, key: Hashable, quantum: int = 1) -> _Flow:
    flow[key] = member = _Flow()
    member.deficit = member.quantum = quantum
    return member


def fair_order(items: Iterable[Item], context: Callable[[Item], RequestContext]) -> list[Item]:
    """As a `FairQueue` would give them. The first stays the first."""
    queue = FairQueue[Item]()
    for item in items:
        queue.add(item, context(item))
    return [queue.pop() for _ in range(len(queue))]
