"""A SandBox's limits, and how many cores it may use."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

from attrs import Attribute, field, frozen

from ...protocol.status import require

MAX_THREADS = 1024


def require_count(value: Any, name: str, most: float = math.inf) -> None:
    allowed = "1 or more" if most == math.inf else f"from 1 to {most}"
    require(type(value) is int and 1 <= value <= most, f"{name}: expected a whole number, {allowed}, got {value!r:.60}")


def _positive(_: object, attribute: "Attribute[int]", value: Any) -> None:
    require_count(value, attribute.name)


@frozen
class Limits:
    requests: int = field(default=4096, validator=_positive)
    """Requests accepted and not yet answered."""
    request_bytes: int = field(default=96 * 2**20, validator=_positive)
    """The size of their inputs together. One larger request is accepted when it is alone."""
    models: int = field(default=1024, validator=_positive)
    model_bytes: int = field(default=2**33, validator=_positive)
    """The size of the different models together."""
    sessions: int = field(default=4096, validator=_positive)
    forms: int = field(default=16, validator=_positive)
    """Compiled forms kept for each model whose shapes or parameters arrive with the request."""


def available_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores that this process may run on, and no more than its control groups' quotas pay for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(cgroups, membership)])))


def _quotas(cgroups: Path, membership: Path) -> list[float]:
    quotas = []
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        # Version 2 names no controller and has one file for both numbers.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((cgroups / controllers / level / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(quota / period)
    return quotas
