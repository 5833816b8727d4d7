"""What a server will hold for its clients, and how that is shared between them.

Requests and bytes come from pools. A client may hold at most `_GREED` times what it leaves free, so one client alone
can use most of a pool, yet there is always room for a newcomer. Large messages have a pool of their own: uploading a
model neither starves nor is starved by ordinary requests.
"""

from collections.abc import Iterable

from attrs import fields_dict, frozen

from ...protocol.status import ErrorStatus, NNLoopError, require

_GREED = 8


@frozen
class ServerLimits:
    message_bytes: int = 512 * 2**20
    """One message, and all large messages together."""
    pending_bytes: int = 96 * 2**20
    """Ordinary messages that are arriving, queued or running, with their outputs."""
    pending_requests: int = 4096
    connections: int = 2048
    models: int = 128
    """Handles of one connection."""
    sessions: int = 1024
    """Sessions of one connection."""
    stall_seconds: float = 20.0
    """How long a client may take over each 64 KiB of a message that it sends or is sent, or over its token."""
    drain_seconds: float = 10.0

    @staticmethod
    def parse(settings: Iterable[str]) -> "ServerLimits":
        """From texts such as `connections=100`."""
        fields, values = fields_dict(ServerLimits), {}
        for setting in settings:
            name, _, text = setting.partition("=")
            require(name in fields, f"there is no limit {name!r}; the limits are {', '.join(fields)}")
            try:
                values[name] = (float if name.endswith("seconds") else int)(text)
            except ValueError:
                values[name] = 0
            require(values[name] > 0, f"the limit {name} must be a positive number, not {text!r}")
        return ServerLimits(**values)

    @property
    def large_bytes(self) -> int:
        """A message above this size is large."""
        return self.pending_bytes // 8


class Budget:
    """What is left of each pool."""

    def __init__(self, limits: ServerLimits) -> None:
        self.limits = limits
        self.large_above = limits.large_bytes
        self.free_requests = limits.pending_requests
        self.free_bytes = limits.pending_bytes
        self.free_large_bytes = limits.message_bytes
        self.refused = 0
        self.starved = False
        """Set when a client that holds nothing is refused: stalled clients then get less patience."""

    @property
    def pending_requests(self) -> int:
        return self.limits.pending_requests - self.free_requests

    @property
    def pending_bytes(self) -> int:
        return self.limits.pending_bytes + self.limits.message_bytes - self.free_bytes - self.free_large_bytes


class Share:
    """What one client holds."""

    __slots__ = ("_budget", "_bytes", "_claim", "requests", "unsent")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._bytes = 0
        self._claim = (0, 0)
        self.unsent = 0
        self.requests = 0

    @property
    def is_in_the_way(self) -> bool:
        """Whether others are being refused while this client has much that is half sent or unread."""
        return self._budget.starved and self.unsent + self._claim[1] > self._budget.limits.pending_bytes // 256

    def admit(self, size: int) -> None:
        """Take one request of `size` bytes, or raise."""
        budget = self._budget
        if self.requests >= _GREED * budget.free_requests:
            raise self._busy(f"{budget.limits.pending_requests:,} pending requests")
        if self.unsent > budget.limits.pending_bytes:
            raise self._busy(f"{budget.limits.pending_bytes:,} bytes of answers that a client has not read")
        self._check(size)
        self._move(size, size)
        self.requests += 1
        budget.free_requests -= 1

    def retire(self, size: int) -> None:
        self._move(size, -size)
        self.requests -= 1
        self._budget.free_requests += 1

    def reserve(self, announced: int, stored: int) -> None:
        """Replace the claim for a message that is arriving. It must fit whole, but only what has come is charged."""
        size, charged = self._claim
        self._claim = (0, 0)
        self._move(size, -charged)
        if announced:
            self._check(announced)
            self._move(announced, stored)
            self._claim = (announced, stored)

    def charge_unsent(self, unsent: int) -> None:
        """Account for answers that the client has not read. They exist already, so they cannot be refused."""
        self._move(self.unsent, -self.unsent)
        self._move(unsent, unsent)
        self.unsent = unsent

    def _check(self, size: int) -> None:
        budget = self._budget
        if size > budget.large_above:
            if min(size, budget.limits.message_bytes) > budget.free_large_bytes:
                raise self._busy(f"{budget.limits.message_bytes:,} pending bytes of large messages")
        elif self._bytes + size > _GREED * (budget.free_bytes - size):
            raise self._busy(f"{budget.limits.pending_bytes:,} pending bytes")

    def _move(self, size: int, amount: int) -> None:
        budget = self._budget
        if size > budget.large_above:
            budget.free_large_bytes -= amount
        else:
            budget.free_bytes -= amount
            self._bytes += amount

    def _busy(self, limit: str) -> NNLoopError:
        self._budget.refused += 1
        self._budget.starved |= not self.requests
        return NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, f"the server is at its limit of {limit}; retry")
