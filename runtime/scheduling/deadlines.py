"""Every deadline in one heap."""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_SMALL_HEAP = 64


class Deadlines(Generic[T]):
    """The heap holds tickets, not items, so that one that ends in time is let go at once."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int]] = []
        self._items: dict[int, T] = {}
        self._tickets = itertools.count()

    def __len__(self) -> int:
        """Entries in the heap, which is at most about twice the deadlines that still count."""
        return len(self._heap)

    def add(self, item: T, deadline: float) -> int:
        ticket = next(self._tickets)
        self._items[ticket] = item
        heapq.heappush(self._heap, (deadline, ticket))
        return ticket

    def discard(self, ticket: int) -> None:
        self._items.pop(ticket, None)
        if len(self._heap) > 2 * len(self._items) + _SMALL_HEAP:
            self._heap = [entry for entry in self._heap if entry[1] in self._items]
            heapq.heapify(self._heap)

    @property
    def earliest(self) -> float:
        while self._heap and self._heap[0][1] not in self._items:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def expired(self, now: float) -> Iterator[T]:
        while self.earliest <= now:
            yield self._items.pop(heapq.heappop(self._heap)[1])
