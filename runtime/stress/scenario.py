"""What a stress run does, and the seeded sequence of requests that follows from it."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from attrs import frozen

from ...protocol.status import require

PRIORITIES = ("low", "medium", "high")

Fault = Literal["kill", "crash", "hang", "slow", "error"]


@frozen(kw_only=True)
class Scenario:
    requests: int | None = 2000
    seconds: float | None = None
    """The run ends at whichever of the two comes first."""
    concurrency: int = 16
    rate: float | None = None
    """Requests a second, sent on schedule however many are unanswered. It replaces `concurrency`."""
    connections: int = 4
    mix: Sequence[float] | None = None
    """A weight for each model; equal by default."""
    priorities: Sequence[float] = (0, 1, 0)
    """Weights of low, medium and high."""
    timeout: float | None = None
    cancel: float = 0.0
    """The share of requests that are cancelled at some point of their way."""
    bad: float = 0.0
    """The share of requests that have an input too many, and must be refused."""
    disconnect_every: float | None = None
    faults: Sequence[Fault] = ()
    """Each time, one of these befalls the NPU. "kill" is a real SIGKILL; the others are injected."""
    fault_every: float = 1.0
    patience: float = 60.0
    """Seconds after which an unanswered request is lost."""
    seed: int = 0

    def __attrs_post_init__(self) -> None:
        require(self.requests or self.seconds, "a stress run needs a number of requests or of seconds")
        positive = ("requests", "seconds", "concurrency", "rate", "connections", "timeout", "patience")
        for name in (*positive, "disconnect_every", "fault_every"):
            value = getattr(self, name)
            require(value is None or 0 < value < 1e12, f"{name} must be a positive number, not {value}")
        for name, share in (("cancel", self.cancel), ("bad", self.bad)):
            require(0 <= share <= 1, f"{name} is a share from 0 to 1, not {share}")
        _check_weights("priorities", self.priorities, len(PRIORITIES), "for low, medium and high")

    def draws(self, case_counts: Sequence[int]) -> Iterator["Draw"]:
        """The requests in order. They depend on the seed alone, and not on how the run goes."""
        mix = self.mix or [1] * len(case_counts)
        _check_weights("mix", mix, len(case_counts), "one for each model")
        return itertools.islice(self._draw_forever(mix, case_counts), self.requests)

    def _draw_forever(self, mix: Sequence[float], case_counts: Sequence[int]) -> Iterator["Draw"]:
        generator = random.Random(self.seed)
        # Cases go round in turn, so that requests in flight together differ for as long as there are enough.
        cases = [itertools.cycle(range(count)) for count in case_counts]
        while True:
            models = generator.choices(range(len(mix)), mix, k=256)
            for model, priority in zip(models, generator.choices(PRIORITIES, self.priorities, k=256), strict=True):
                cancel_after = 1.5 * generator.random() if generator.random() < self.cancel else None
                yield Draw(model, next(cases[model]), priority, generator.random() < self.bad, cancel_after)


class Draw(NamedTuple):
    model: int
    case: int
    priority: str
    bad: bool
    cancel_after: float | None
    """As a multiple of the recent latency."""


def _check_weights(name: str, weights: Sequence[float], count: int, meaning: str) -> None:
    require(len(weights) == count, f"{name} takes {count} weights, {meaning}, not {len(weights)}")
    require(min(weights) >= 0 and 0 < sum(weights) < 1e12, f"the weights of {name} must not be negative, nor all zero")
