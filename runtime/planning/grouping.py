"""From a device for each task to acyclic steps.

A task's level is the most changes of device on any path to it, and the tasks of one level and device make a step.
An edge either stays inside a step or goes up a level, so there is no cycle, and the steps of one level are
independent: they can overlap. Two passes then trade that overlap against the cost of starting a step.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import pairwise

from .workload import Group, Workload

Levels = list[list[Group]]

_WORTHWHILE_OVERLAP = 0.05
"""One more NPU step adds to the modelled sum, so the overlap must be this share of the whole to justify it."""
_ROUNDING = 1e-6


def levels_of(work: Workload, assignment: Sequence[int]) -> Levels:
    level_of: list[int] = []
    members: dict[tuple[int, int], list[int]] = defaultdict(list)
    for task, device in enumerate(assignment):
        level = max((level_of[parent] + (assignment[parent] != device) for parent in work.parents[task]), default=0)
        level_of.append(level)
        members[level, device].append(task)
    levels: Levels = [[] for _ in range(max(level_of, default=-1) + 1)]
    for (level, device), tasks in sorted(members.items()):
        levels[level].append(Group(device, tasks))
    return levels


def flattened(levels: Levels) -> list[Group]:
    return [group for level in levels for group in level]


def merge_steps(work: Workload, levels: Levels, keep_overlap: bool) -> Levels:
    """Join an NPU's steps on neighbouring levels; with `keep_overlap`, only where that saves more than it delays."""
    merged: Levels = []
    for level in levels:
        below = merged[-1] if merged else []
        pairs = ((early, late) for early in below for late in level if early.device == late.device != work.cpu)
        early, late = next(pairs, (None, None))
        if early and late:
            beside = [group for group in below if group is not early]
            whole = Group(early.device, sorted(early.tasks + late.tasks))
            overlap = min(work.time(early), work.total(beside))
            if not keep_overlap or overlap <= work.total([early, late]) - work.time(whole):
                # The joint step goes between the levels: after what fed `late`, before what `early` fed.
                merged[-1:] = [beside, [whole]]
                level = [group for group in level if group is not late]
        if level:
            merged.append(level)
    return merged


def split_branches(work: Workload, levels: Levels) -> list[Group]:
    """Where a graph forks inside a step, cut the step there, so that one branch runs beside the next level's.

    The next level's step is cut too, if it holds the join.
    """
    worth_paying_for = _WORTHWHILE_OVERLAP * work.total(flattened(levels))
    levels = [list(level) for level in levels]
    groups: list[Group] = []
    for level, above in pairwise([*levels, []]):
        for group in level:
            waiting = [other for other in above if other.device != group.device]
            trunk, branch = _cut(group, _needed_to_start(work, group, waiting))
            if not (trunk.tasks and branch.tasks):
                groups.append(group)
                continue
            joined = _descendants(work, branch, waiting)
            halves = [_cut(other, joined) for other in waiting]
            beside = [free for _, free in halves if free.tasks]
            later = beside + [held for held, _ in halves if held.tasks]
            price = work.total([trunk, branch, *later]) - work.total([group, *waiting])
            overlap = min(work.time(branch), work.total(beside))
            if overlap > (2 * price + worth_paying_for if price > _ROUNDING else 0):
                groups += [trunk, branch]
                above[:] = [other for other in above if other.device == group.device] + later
            else:
                groups.append(group)
    return groups


def _cut(group: Group, chosen: Container[int]) -> tuple[Group, Group]:
    """The chosen tasks, and the others."""
    return (
        Group(group.device, [task for task in group.tasks if task in chosen]),
        Group(group.device, [task for task in group.tasks if task not in chosen]),
    )


def _needed_to_start(work: Workload, group: Group, waiting: Sequence[Group]) -> set[int]:
    members = {task for other in waiting for task in other.tasks}
    needed = {parent for task in members if members.isdisjoint(work.parents[task]) for parent in work.parents[task]}
    for task in reversed(group.tasks):
        if task in needed:
            needed.update(work.parents[task])
    return needed


def _descendants(work: Workload, branch: Group, waiting: Sequence[Group]) -> set[int]:
    found = set(branch.tasks)
    for task in sorted(task for other in waiting for task in other.tasks):
        if not found.isdisjoint(work.parents[task]):
            found.add(task)
    return found


def keep_best(work: Workload, groups: Sequence[Group], limit: int) -> list[Group]:
    """Leave the `limit` NPU steps that save the most, and give the others to the CPU."""
    offloaded = [number for number, group in enumerate(groups) if group.device != work.cpu]
    if len(offloaded) <= limit or work.cpu is None:
        return list(groups)
    kept = set(sorted(offloaded, key=lambda number: -work.saving(groups[number]))[:limit])
    limited: list[Group] = []
    for number, group in enumerate(groups):
        if number in kept or not all(work.accepts(work.cpu, task) for task in group.tasks):
            limited.append(group)
        elif limited and limited[-1].device == work.cpu:
            limited[-1].tasks.extend(group.tasks)
        else:
            limited.append(Group(work.cpu, list(group.tasks)))
    return [Group(group.device, sorted(group.tasks)) for group in limited]
