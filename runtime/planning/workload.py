"""A model as the partitioner sees it: tasks, what they read and write, and each device's answer about them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from attrs import frozen

from ...device import Cost, Device, Refusal
from ...device.cpu.program import is_static
from ...device.npu import NpuDevice
from ...protocol.graph import Node, Subgraph
from .plan import CPU

UNKNOWN_SHAPES = Refusal("shapes", "known only at run time", "known at prepare")


@frozen
class Task:
    """One operation of the source. A reader may have made several of it, which stay together."""

    positions: tuple[int, ...]
    nodes: tuple[Node[Any], ...]
    reads: tuple[int, ...]
    """Without constants."""
    writes: tuple[int, ...]
    offers: tuple[Cost | Refusal, ...]
    """One for each device."""

    @property
    def index(self) -> int:
        return self.nodes[0].operation.index

    @property
    def type(self) -> str:
        return self.nodes[0].operation.type

    @property
    def is_static(self) -> bool:
        return all(map(is_static, self.nodes))


class Group(NamedTuple):
    """A step in the making: a position in the list of devices, and tasks in executable order."""

    device: int
    tasks: list[int]


class Workload:
    def __init__(self, graph: Subgraph, devices: Sequence[Device], tasks: Sequence[Task] | None = None) -> None:
        self.graph = graph
        self.devices = devices
        self.cpu = next((number for number, device in enumerate(devices) if device.name == CPU), None)
        self.npus = [number for number in range(len(devices)) if number != self.cpu]
        self.tasks = list(_tasks(graph, devices)) if tasks is None else tasks
        self.results = frozenset(graph.results)
        self.writer = {tensor: number for number, task in enumerate(self.tasks) for tensor in task.writes}
        self.readers: dict[int, list[int]] = defaultdict(list)
        for number, task in enumerate(self.tasks):
            for tensor in task.reads:
                self.readers[tensor].append(number)
        self.parents = [[self.writer[read] for read in task.reads if read in self.writer] for task in self.tasks]
        self.times = [
            [offer.microseconds if isinstance(offer, Cost) else float("inf") for offer in task.offers]
            for task in self.tasks
        ]
        """By task and device; infinite where the device refuses."""

    def accepts(self, device: int, task: int) -> bool:
        return isinstance(self.tasks[task].offers[device], Cost)

    def nbytes(self, tensor: int) -> int:
        declared = self.graph.tensors[tensor]
        return declared.nbytes if declared.is_static else 0

    def boundary(self, tasks: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tensors that go into and come out of a step of these tasks."""
        members = set(tasks)
        inputs = (read for task in tasks for read in self.tasks[task].reads if self.writer.get(read) not in members)
        outputs = (
            written
            for task in tasks
            for written in self.tasks[task].writes
            if written in self.results or not members.issuperset(self.readers[written])
        )
        return tuple(dict.fromkeys(inputs)), tuple(outputs)

    def time(self, group: Group) -> float:
        device = self.devices[group.device]
        copies = sum(device.transfer_us(self.nbytes(tensor)) for side in self.boundary(group.tasks) for tensor in side)
        return device.step_overhead_us + copies + sum(self.times[task][group.device] for task in group.tasks)

    def total(self, groups: Iterable[Group]) -> float:
        return float(sum(map(self.time, groups)))

    def saving(self, group: Group) -> float:
        """What a step gains over running its tasks on the CPU."""
        if self.cpu is None:
            return float("inf")
        return sum(self.times[task][self.cpu] for task in group.tasks) - self.time(group)


def costing(device: Device, graph: Subgraph, accepts: Callable[[Node[Any]], bool]) -> Callable[[Node[Any]], Cost]:
    return device.cost_within(graph, accepts) if isinstance(device, NpuDevice) else device.cost


def combined_cost(cost_of: Callable[[Node[Any]], Cost], nodes: Sequence[Node[Any]]) -> Cost:
    costs = [cost_of(node) for node in nodes]
    if len(costs) == 1:
        return costs[0]
    longest = max(costs, key=lambda cost: cost.microseconds)
    return Cost(sum(cost.microseconds for cost in costs), longest.bound, longest.padding_waste)


def _tasks(graph: Subgraph, devices: Sequence[Device]) -> Iterable[Task]:
    judges = [_judge(device, graph) for device in devices]
    costings = [
        costing(device, graph, lambda node, judge=judge: not judge([node]))
        for device, judge in zip(devices, judges, strict=True)
    ]
    for _, run in groupby(range(len(graph.operations)), key=lambda position: graph.operations[position].index):
        positions = tuple(run)
        operations = [graph.operations[position] for position in positions]
        nodes = tuple(map(graph.node, operations))
        writes = dict.fromkeys(tensor for operation in operations for tensor in operation.outputs)
        reads = dict.fromkeys(
            tensor
            for operation in operations
            for tensor in operation.reads
            if tensor not in writes and not graph.tensors[tensor].is_constant
        )
        offers = (
            judge(nodes) or combined_cost(cost_of, nodes) for judge, cost_of in zip(judges, costings, strict=True)
        )
        yield Task(positions, nodes, tuple(reads), tuple(writes), tuple(offers))


def _judge(device: Device, graph: Subgraph) -> Callable[[Sequence[Node[Any]]], Refusal | None]:
    refusal = device.refusal_within(graph) if isinstance(device, NpuDevice) else device.refusal

    def first_refusal(nodes: Sequence[Node[Any]]) -> Refusal | None:
        if device.name != CPU and not all(map(is_static, nodes)):
            return UNKNOWN_SHAPES
        return next(filter(None, map(refusal, nodes)), None)

    return first_refusal
