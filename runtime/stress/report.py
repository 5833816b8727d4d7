"""What a stress run found."""

import contextlib
from typing import Any

import psutil
from attrs import asdict, frozen

Percentiles = dict[str, float | None]
"""Microseconds under "p50", "p90", "p99", "p99.9" and "max", with the "count"."""


@frozen
class Sample:
    """A moment of the run. Throughput and latency are since the sample before; memory is resident bytes."""

    seconds: float
    sent: int
    in_flight: int
    failures: int
    throughput: float
    p50_us: float | None
    p99_us: float | None
    memory: int | None
    """The SandBox's process, if it is on this machine."""
    children_memory: int | None
    """Its NPU and compiler processes."""
    own_memory: int | None
    """The stress tool's, if that is another process."""


@frozen
class Report:
    seed: int
    seconds: float
    sent: int
    throughput: float
    """Results a second; errors do not count."""
    wrong: int
    lost: int
    duplicate: int
    problems: list[str]
    """The first few of those three kinds, in words."""
    aborted: str | None
    """Why the run could not go on."""
    statuses: dict[str, int]
    latency_us: Percentiles
    models: list[dict[str, Any]]
    priorities: dict[str, Percentiles]
    devices: dict[str, dict[str, Any]]
    disconnects: int
    faults: dict[str, int]
    slowest_recovery_s: float | None
    """From a kill until the new NPU process had run a step."""
    still_down_s: float | None
    """If the NPU was not back from the last kill when the run ended, how long it had been down."""
    samples: list[Sample]

    @property
    def passed(self) -> bool:
        return not (self.wrong or self.lost or self.duplicate or self.aborted)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}


def measure_memory(sandbox: psutil.Process | None) -> tuple[int | None, int | None, int | None]:
    """The three memory figures of a `Sample`."""
    this = psutil.Process()
    memory = children = None
    if sandbox:
        with contextlib.suppress(psutil.Error):  # any of them may have just ended
            memory = sandbox.memory_info().rss
            children = sum(child.memory_info().rss for child in sandbox.children())
    return memory, children, None if sandbox == this else this.memory_info().rss
