"""The order in which waiting work is served."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from ...protocol.results import Priority

T = TypeVar("T", bound=Hashable)

PATIENCE = {Priority.LOW: 16, Priority.MEDIUM: 8}
"""How many times in a row a priority is passed over before it is served once."""

_HIGHEST_FIRST = sorted(Priority, reverse=True)


class FairQueue(Generic[T]):
    """The highest priority first, but none starves. Within one, owners take turns, each with its oldest item."""

    __slots__ = ("_levels", "_passed_over", "size")

    def __init__(self) -> None:
        self._levels: list[OrderedDict[Hashable, OrderedDict[T, None]]] = [OrderedDict() for _ in Priority]
        self._passed_over = [0] * len(Priority)
        self.size = 0

    def push(self, item: T, priority: Priority, owner: Hashable) -> None:
        owners = self._levels[priority]
        if owner not in owners:
            owners[owner] = OrderedDict()
        owners[owner][item] = None
        self.size += 1

    def remove(self, item: T, priority: Priority, owner: Hashable) -> bool:
        """Take an item out, and say whether it was still waiting."""
        owners = self._levels[priority]
        if item not in owners.get(owner, ()):
            return False
        del owners[owner][item]
        if not owners[owner]:
            del owners[owner]
        self.size -= 1
        return True

    def peek(self) -> T:
        """What `pop` would give."""
        return next(iter(next(iter(self._levels[self._next_priority()].values()))))

    def pop(self) -> T:
        served = self._next_priority()
        for lower in range(served):
            self._passed_over[lower] = self._passed_over[lower] + 1 if self._levels[lower] else 0
        self._passed_over[served] = 0
        owners = self._levels[served]
        owner, items = owners.popitem(last=False)
        item, _ = items.popitem(last=False)
        if items:
            owners[owner] = items
        self.size -= 1
        return item

    def _next_priority(self) -> Priority:
        for priority, patience in PATIENCE.items():
            if self._passed_over[priority] >= patience and self._levels[priority]:
                return priority
        for priority in _HIGHEST_FIRST:
            if self._levels[priority]:
                return priority
        raise IndexError("the queue is empty")
