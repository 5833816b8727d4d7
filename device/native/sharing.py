"""Whether threads are helping a short program just now.

When cores share no cache, or another process holds one, handing over small layers costs more than it saves. That
changes from minute to minute on a virtual machine, so it is measured, not assumed.
"""

_ALWAYS_WORTH_NS = 1_000_000
_LOSSES = 3
_RUNS_ALONE = 200


class Sharing:
    """Runs on several threads may race here. The worst that follows is one run with the less good choice."""

    __slots__ = ("_alone_ns", "_losses", "runs_alone")

    def __init__(self) -> None:
        self.runs_alone = 0
        """How many more runs should not be shared."""
        self._alone_ns = 0
        self._losses = 0

    def ran_alone(self, nanoseconds: int) -> None:
        self._alone_ns = nanoseconds
        self.runs_alone = max(self.runs_alone - 1, 0)

    def ran_shared(self, nanoseconds: int) -> None:
        self._losses = self._losses + 1 if self._alone_ns < nanoseconds < _ALWAYS_WORTH_NS else 0
        if self._losses >= _LOSSES:
            # With no time to compare with yet, two runs give one: the first only warms this core's cache.
            self.runs_alone, self._losses = _RUNS_ALONE if self._alone_ns else 2, 0
