"""Cutting a specialised model into a plan, with a reason for every operation that stays on the CPU."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from attrs import evolve

from ...device import Cost, Device, Refusal
from ...protocol.graph import Model, Operation
from ...protocol.status import invalid, require
from .plan import CPU, Placement, Plan, Step
from .search import Strategy, search
from .workload import Group, Task, Workload

NOT_WORTH_IT = "supported but not worth it"
NO_NPU = "no NPU is listed"
VARIABLES = Refusal("variables are kept by the host")
_ON_VARIABLES = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_LONGEST_LISTING = 8000


def partition(
    specialised: Model,
    devices: Sequence[Device],
    strategy: Strategy = "cost",
    max_partitions: int | None = None,
    strict: bool = False,
    source: Model | None = None,
) -> Plan:
    """Cut a model into steps, at most `max_partitions` of them off the CPU; if `strict`, none may be on it.

    `source` is the model before it was specialised. With it, the plan also lists the operations that were folded.
    """
    return plan_workload(Workload(specialised.main, devices), strategy, max_partitions, strict, source)


def plan_workload(
    work: Workload, strategy: Strategy, max_partitions: int | None, strict: bool, source: Model | None
) -> Plan:
    require(strategy in get_args(Strategy), f'partition must be "cost" or "greedy", not {strategy!r}')
    require(
        max_partitions is None or (type(max_partitions) is int and max_partitions >= 0),
        f"max_partitions must be a whole number, 0 or more, not {max_partitions!r}",
    )
    homeless = [task for task in work.tasks if not any(isinstance(offer, Cost) for offer in task.offers)]
    if homeless:
        named = _listed((task.index, task.type, _refusals(work, task, range(len(work.devices)))) for task in homeless)
        advice = f'; add "{CPU}" to the devices to run them there' if work.cpu is None else ""
        raise invalid(f"no listed device takes {named}{advice}")

    groups = search(work, strategy, max_partitions)
    offloaded = sum(group.device != work.cpu for group in groups)
    if max_partitions is not None and offloaded > max_partitions:
        raise invalid(f"the model needs {offloaded} partitions off the CPU; max_partitions is {max_partitions}")

    at_limit = max_partitions if offloaded == max_partitions else None
    placements = {
        work.tasks[task].index: _placement(work, work.tasks[task], group.device, at_limit)
        for group in groups
        for task in group.tasks
    }
    absent = {
        operation.index: _absent_placement(work, operation)
        for operation in (source.main.operations if source else ())
        if operation.index not in placements
    }
    placements |= absent
    operations = tuple(placements[index] for index in sorted(placements))
    if strict and (fallen := [(one.index, one.type, one.reason) for one in operations if one.device == CPU]):
        raise invalid(f"strict mode allows no fallback, but the CPU would run {_listed(fallen)}")
    steps = _with_variables(_steps(work, groups), [index for index, one in absent.items() if one.device])
    return Plan(steps, operations, float(sum(step.modelled_us for step in steps)))


def _steps(work: Workload, groups: Sequence[Group]) -> tuple[Step, ...]:
    step_of = {task: number for number, group in enumerate(groups) for task in group.tasks}

    def step(group: Group) -> Step:
        inputs, outputs = work.boundary(group.tasks)
        return Step(
            device=work.devices[group.device].name,
            positions=tuple(position for task in group.tasks for position in work.tasks[task].positions),
            operations=tuple(dict.fromkeys(work.tasks[task].index for task in group.tasks)),
            inputs=inputs,
            outputs=outputs,
            after=tuple(sorted({step_of[work.writer[tensor]] for tensor in inputs if tensor in work.writer})),
            modelled_us=float(work.time(group)),
            input_bytes=sum(map(work.nbytes, inputs)),
            output_bytes=sum(map(work.nbytes, outputs)),
        )

    return tuple(map(step, groups))


def _absent_placement(work: Workload, operation: Operation) -> Placement:
    """For an operation that specialising removed. Those on variables are not folded away: a board's CPU runs them."""
    if operation.type not in _ON_VARIABLES or work.cpu is None:
        return Placement(operation.index, operation.type, None, True, None)
    reason = f"refused by every NPU: {VARIABLES}" if work.npus else NO_NPU
    return Placement(operation.index, operation.type, CPU, False, reason, Cost(0.0), VARIABLES if work.npus else None)


def _with_variables(steps: tuple[Step, ...], indexes: Sequence[int]) -> tuple[Step, ...]:
    """List operations on variables in a CPU step. The state is passed between steps, so they add no work to it."""
    if not indexes:
        return steps
    if all(step.device != CPU for step in steps):
        steps += (Step(CPU, (), (), (), (), (), 0.0),)
    host = next(step for step in steps if step.device == CPU)
    listed = evolve(host, operations=tuple(sorted((*host.operations, *indexes))))
    return tuple(listed if step is host else step for step in steps)


def _placement(work: Workload, task: Task, device: int, at_limit: int | None) -> Placement:
    cost = task.offers[device]
    assert isinstance(cost, Cost)
    offers = [task.offers[npu] for npu in work.npus]
    supported = any(isinstance(offer, Cost) for offer in offers)
    reason = refusal = None
    if not offers:
        reason = NO_NPU
    elif not supported:
        reason = f"refused by {_refusals(work, task, work.npus)}"
        refusal = next(offer for offer in offers if isinstance(offer, Refusal))
    elif device == work.cpu:
        reason = NOT_WORTH_IT if at_limit is None else f"{NOT_WORTH_IT} with max_partitions {at_limit}"
    return Placement(task.index, task.type, work.devices[device].name, supported, reason, cost, refusal)


def _refusals(work: Workload, task: Task, devices: Iterable[int]) -> str:
    return "; ".join(f"{work.devices[device].name}: {task.offers[device]}" for device in devices)


def _listed(operations: Iterable[tuple[int, str, str | None]]) -> str:
    """Each type and reason once, with its operations."""
    alike: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for index, type_name, reason in operations:
        alike[type_name, reason].append(str(index))
    listing = "; ".join(
        f"operation{'s' * (len(indexes) > 1)} {', '.join(indexes)} ({type_name}) [{reason}]"
        for (type_name, reason), indexes in alike.items()
    )
    return listing if len(listing) <= _LONGEST_LISTING else f"{listing[:_LONGEST_LISTING]}... and more"
