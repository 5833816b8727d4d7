"""A plan with all that explains it: the alternatives, what each refusal costs, and whether the model fits."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from attrs import field, frozen

from ...device import Device
from ...device.lowering import specialize
from ...device.lowering.liveness import peak_bytes
from ...device.npu import NpuDevice, Profile
from ...protocol.graph import Model, Subgraph, Tensor
from ..planning import CPU, Placement, Plan, Strategy
from ..planning.fixes import Fix, rank_fixes
from ..planning.partitioner import NOT_WORTH_IT, VARIABLES, plan_workload
from ..planning.search import search
from ..planning.workload import Group, Workload


class MemoryUse(NamedTuple):
    memory: str
    holds: str
    needed_bytes: int
    available_bytes: int
    can_spill: bool = False
    """Whether what does not fit goes to DRAM, and is only slower."""

    @property
    def verdict(self) -> str:
        return "fits" if self.needed_bytes <= self.available_bytes else "spills" if self.can_spill else "does not fit"


@frozen(eq=False)
class Report:
    name: str
    devices: tuple[str, ...]
    board: str
    accuracy: str
    """What the first profile listed says of its board, and of its own errors."""
    strategy: Strategy
    graph: Subgraph
    """Specialised."""
    plan: Plan
    cpu_us: float | None
    """The modelled time on the board's CPU alone."""
    greedy_us: float
    fixes: Sequence[Fix]
    memory: Sequence[MemoryUse]
    measured: Mapping[tuple[int, ...], float] = field(factory=dict)
    """Microseconds on this host, for each operation or fused group."""

    @property
    def title(self) -> str:
        return " + ".join(device for device in self.devices if device != CPU) or CPU

    @property
    def fits(self) -> bool:
        return all(use.verdict != "does not fit" for use in self.memory)

    @property
    def partitions(self) -> int:
        return sum(step.device != CPU for step in self.plan.steps)

    @cached_property
    def placements(self) -> dict[int, Placement]:
        return {placement.index: placement for placement in self.plan.operations}

    @cached_property
    def results(self) -> dict[int, Tensor]:
        """The first output of each operation that runs."""
        return {operation.index: self.graph.tensors[operation.outputs[0]] for operation in self.graph.operations}

    @cached_property
    def measured_by_operation(self) -> dict[int, float]:
        """A fused group's time goes to its first operation."""
        return {min(group): time for group, time in self.measured.items() if group}

    @property
    def verdict(self) -> str:
        if self.cpu_us is None or not self.plan.modelled_us:
            return ""
        if not self.partitions:
            return "all on the CPU"
        ratio = self.cpu_us / self.plan.modelled_us
        return f"{ratio:.1f}x as fast as the CPU alone" if ratio >= 1 else f"{1 / ratio:.1f}x as slow as the CPU alone"

    def counts(self) -> dict[str, int]:
        """How many operations met each fate."""
        titles = ("on an NPU", "refused", NOT_WORTH_IT, "on the CPU", "on variables", "folded")
        fates: dict[str, int] = dict.fromkeys(titles, 0)
        for placement in self.plan.operations:
            fates[fate(placement)] += 1
        return fates

    def to_json(self) -> dict[str, Any]:
        return self.plan.to_json() | {
            "devices": list(self.devices),
            "accuracy": self.accuracy,
            "partition": self.strategy,
            "cpu_modelled_us": self.cpu_us,
            "greedy_modelled_us": self.greedy_us,
            "refusals": [fix.to_json() for fix in self.fixes],
            "fits": self.fits,
            "memory": [use._asdict() | {"verdict": use.verdict} for use in self.memory],
        }


def fate(placement: Placement) -> str:
    if placement.device != CPU:
        return "folded" if placement.device is None else "on an NPU"
    if placement.refusal == VARIABLES:
        return "on variables"
    return "refused" if placement.refusal else NOT_WORTH_IT if placement.supported else "on the CPU"


def note(placement: Placement) -> str:
    """Why an operation is on the CPU, or else what it wastes."""
    if placement.refusal:
        return f"refused: {placement.refusal}"
    if placement.supported and placement.reason:
        return placement.reason
    waste = placement.cost.padding_waste if placement.cost else 0
    return f"{waste:.0%} padding waste" if waste >= 0.1 else ""


def explain(
    model: Model,
    devices: Sequence[Device],
    strategy: Strategy = "cost",
    measured: Mapping[tuple[int, ...], float] | None = None,
    name: str = "",
    max_partitions: int | None = None,
    strict: bool = False,
) -> Report:
    """Plan a model as it was read."""
    graph = specialize(model).main
    work = Workload(graph, devices)
    plan = plan_workload(work, strategy, max_partitions, strict, model)
    profile = next((device.profile for device in devices if isinstance(device, NpuDevice)), None)
    return Report(
        name=name,
        devices=tuple(device.name for device in devices),
        board=profile.description if profile else "",
        accuracy=profile.accuracy if profile else "",
        strategy=strategy,
        graph=graph,
        plan=plan,
        cpu_us=None if work.cpu is None else work.time(Group(work.cpu, list(range(len(work.tasks))))),
        greedy_us=work.total(search(work, "greedy", max_partitions)),
        fixes=rank_fixes(work, strategy, max_partitions),
        memory=_memory_uses(graph, profile) if profile else [],
        measured=measured or {},
    )


def _memory_uses(graph: Subgraph, profile: Profile) -> list[MemoryUse]:
    """Upper bounds: a compiler may compress the weights, and make large feature maps stripe by stripe."""
    read = {tensor for operation in graph.operations for tensor in operation.reads}
    weights = sum(graph.tensors[tensor].nbytes for tensor in read if graph.tensors[tensor].is_constant)
    sources = (graph.tensors[tensor] for tensor in graph.sources)
    activations = peak_bytes(graph) + sum(tensor.nbytes for tensor in sources if tensor.is_static)
    board = profile.memory
    uses = [
        MemoryUse(
            "SRAM", "activations", activations, (board.sram_kib or profile.npu.cache_kib) * 1024, board.dram_kib > 0
        ),
        MemoryUse("flash", "weights", weights, board.flash_kib * 1024),
        MemoryUse("DRAM", "everything", activations + weights, board.dram_kib * 1024),
    ]
    return [use for use in uses if use.available_bytes]
