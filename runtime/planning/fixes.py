"""What each refusal costs: the time that the plan would save if the NPU took those operations."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from attrs import asdict, evolve, frozen

from ...device import Refusal
from ...protocol.graph import Node, Tensor
from .search import Strategy, search
from .workload import Workload, combined_cost

_MOST_RANKED = 32
"""Each takes a search of its own."""


@frozen
class Fix:
    """Operations of one type that every NPU refuses, and the first NPU for one rule."""

    type: str
    refusal: Refusal
    """The first operation's."""
    operations: tuple[int, ...]
    saves_us: float | None
    """None where it cannot be estimated."""

    def to_json(self) -> dict[str, Any]:
        return {
            "type": self.type,
            **asdict(self.refusal),
            "operations": list(self.operations),
            "saves_us": self.saves_us,
        }


def rank_fixes(work: Workload, strategy: Strategy, limit: int | None) -> list[Fix]:
    """Most valuable first. A saving includes the steps and copies that go when two islands join."""
    if not work.npus or work.cpu is None:
        return []
    npu, cpu = work.npus[0], work.cpu
    refused: dict[tuple[str, str], dict[int, Refusal]] = defaultdict(dict)
    for number, task in enumerate(work.tasks):
        refusal = task.offers[npu]
        if isinstance(refusal, Refusal) and not any(work.accepts(other, number) for other in work.npus):
            refused[task.type, refusal.rule][number] = refusal
    slowest_first = sorted(refused.items(), key=lambda item: -sum(work.times[task][cpu] for task in item[1]))
    now = work.total(search(work, strategy, limit)) if refused else 0.0

    fixes = []
    for rank, ((type_name, _), refusals) in enumerate(slowest_first):
        can_estimate = rank < _MOST_RANKED and all(work.tasks[task].is_static for task in refusals)
        saving = max(now - _time_if_taken(work, refusals, strategy, limit), 0.0) if can_estimate else None
        indexes = tuple(work.tasks[task].index for task in refusals)
        fixes.append(Fix(type_name, next(iter(refusals.values())), indexes, saving))
    return sorted(fixes, key=lambda fix: -(fix.saves_us or 0))


def _time_if_taken(work: Workload, fixed: Collection[int], strategy: Strategy, limit: int | None) -> float:
    npu, tasks = work.npus[0], list(work.tasks)
    for number in fixed:
        offers = list(tasks[number].offers)
        offers[npu] = combined_cost(work.devices[npu].cost, [_in_eight_bits(node) for node in tasks[number].nodes])
        tasks[number] = evolve(tasks[number], offers=tuple(offers))
    changed = Workload(work.graph, work.devices, tasks)
    return changed.total(search(changed, strategy, limit))


def _in_eight_bits(node: Node[Any]) -> Node[Any]:
    """Whoever rewrites an operation for an NPU also quantises it."""

    def narrowed(tensor: Tensor) -> Tensor:
        if not tensor.is_float or not tensor.shape:
            return tensor
        # Every byte value in turn, so that the weights are not taken to compress.
        data = np.resize(np.arange(-128, 128, dtype=np.int8), tensor.shape) if tensor.is_constant else None
        return evolve(tensor, dtype=np.int8, data=data)

    return evolve(node, inputs=tuple(map(narrowed, node.inputs)), outputs=tuple(map(narrowed, node.outputs)))
