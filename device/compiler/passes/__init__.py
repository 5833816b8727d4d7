"""Rewrites of a schedule that keep its results and make it quicker."""

from ..lowering import Schedule
from .banding import band
from .fusion import fuse
from .placement import place
from .usage import drop_unused

__all__ = ["optimize"]


def optimize(schedule: Schedule) -> Schedule:
    return band(place(fuse(drop_unused(schedule))))
