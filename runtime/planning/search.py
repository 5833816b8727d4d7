"""Choosing a device for each task.

The cost search walks the tasks in the order of the greedy steps, which keeps each island together, and holds one
best route for each device: the cheapest way to have run everything so far and end in an open step on that device.
A route's time is exact if its step were to close now: a tensor's copy out is charged when it is written, and
refunded when its last reader turns out to be in the same step. That is linear in the size of the graph. The result
competes with the greedy split and with the CPU alone, so it is never worse than either.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .grouping import flattened, keep_best, levels_of, merge_steps, split_branches
from .workload import Group, Workload

Strategy = Literal["cost", "greedy"]

# Declining one island can make a neighbour lose too. A fixed number of rounds keeps the search linear.
_DECLINE_ROUNDS = 3


def search(work: Workload, strategy: Strategy, limit: int | None = None) -> list[Group]:
    """The steps of the chosen split. Some device must accept each task."""
    preference = work.npus + ([] if work.cpu is None else [work.cpu])
    eager = [next(device for device in preference if work.accepts(device, task)) for task in range(len(work.tasks))]
    levels = levels_of(work, eager)
    greedy = split_branches(work, levels)
    if not _within(work, greedy, limit):
        greedy = _fewest_steps(work, eager, limit)
    if strategy == "greedy" or len(work.devices) == 1 or not work.tasks:
        return greedy

    candidates = [] if work.cpu is None else [[Group(work.cpu, list(range(len(work.tasks))))]]
    order = [task for group in flattened(merge_steps(work, levels, keep_overlap=False)) for task in group.tasks]
    routed = _cheapest_route(work, order)
    for assignment in [eager] if routed == eager else [routed, eager]:
        candidates.append(_without_losers(work, assignment, limit))
    return min([*candidates, greedy], key=lambda groups: (not _within(work, groups, limit), work.total(groups)))


def _within(work: Workload, groups: Sequence[Group], limit: int | None) -> bool:
    return limit is None or sum(group.device != work.cpu for group in groups) <= limit


def _fewest_steps(work: Workload, assignment: Sequence[int], limit: int | None) -> list[Group]:
    groups = flattened(merge_steps(work, levels_of(work, assignment), keep_overlap=False))
    return groups if limit is None else keep_best(work, groups, limit)


def _without_losers(work: Workload, assignment: Sequence[int], limit: int | None) -> list[Group]:
    assignment = list(assignment)
    levels = merge_steps(work, levels_of(work, assignment), keep_overlap=True)
    for _ in range(_DECLINE_ROUNDS):
        losers = [group for group in flattened(levels) if group.device != work.cpu and work.saving(group) <= 0]
        if not losers or work.cpu is None:
            break
        for task in (task for group in losers for task in group.tasks):
            assignment[task] = work.cpu
        levels = merge_steps(work, levels_of(work, assignment), keep_overlap=True)
    groups = split_branches(work, levels)
    return groups if _within(work, groups, limit) else _fewest_steps(work, assignment, limit)


class _Route(NamedTuple):
    time: float
    device: int
    start: int
    """Where its open step begins, as a place in the order."""
    before: "_Route | None"


def _cheapest_route(work: Workload, order: Sequence[int]) -> list[int]:
    written_at = {tensor: place for place, task in enumerate(order) for tensor in work.tasks[task].writes}
    last_read_at = {tensor: place for place, task in enumerate(order) for tensor in work.tasks[task].reads}
    touched_at = dict(written_at)
    routes = [_Route(float("inf"), number, 0, None) for number in range(len(work.devices))]
    best = _Route(0.0, 0, 0, None)
    for place, number in enumerate(order):
        task = work.tasks[number]
        for route in list(routes):
            device = work.devices[route.device]
            own = work.times[number][route.device] + sum(
                device.transfer_us(work.nbytes(tensor))
                for tensor in task.writes
                if tensor in last_read_at or tensor in work.results
            )
            opened, continued = best.time + device.step_overhead_us + own, route.time + own
            for tensor in task.reads:
                copy = device.transfer_us(work.nbytes(tensor))
                opened += copy
                if touched_at.get(tensor, -1) < route.start:
                    continued += copy
                elif written_at.get(tensor, -1) >= route.start and last_read_at[tensor] == place:
                    continued -= 0 if tensor in work.results else copy
            routes[route.device] = (
                route._replace(time=continued) if continued <= opened else _Route(opened, route.device, place, best)
            )
        touched_at.update(dict.fromkeys(task.reads, place))
        best = min(routes, key=lambda route: route.time)

    assignment = [0] * len(order)
    end = len(order)
    while best.before is not None:
        for task in order[best.start : end]:
            assignment[task] = best.device
        end, best = best.start, best.before
    return assignment
