"""The emulated board's CPU, running an optimised interpreter on all its cores."""

from typing import Annotated, Any

from attrs import frozen

from ...protocol.graph import Node
from ..contract import Cost
from .schema import Microseconds, Range
from .work import Sort, known, traffic, work


@frozen
class BoardCpu:
    """Rates are for one core and 8-bit data."""

    name: str
    cores: int
    clock_mhz: float
    macs_per_cycle: float
    depthwise_macs_per_cycle: float
    cycles_per_element: float
    """For each element of a simple operation."""
    cycles_per_result: float
    """For each result of a convolution, a pool or a matrix product."""
    complex_cycles_per_element: float
    float_slowdown: float
    """Of multiplications in floating point or 16 bits."""
    memory_bytes_per_cycle: float
    parallel_efficiency: Annotated[float, Range(0, 1)]
    """What each core after the first adds to a convolution or a matrix product."""
    operation_overhead_us: Microseconds

    def cost(self, node: Node[Any]) -> Cost:
        sort, amount = work(node)
        memory = 0.0 if sort is Sort.RELABEL else traffic(node) / self.memory_bytes_per_cycle
        if sort in (Sort.DENSE, Sort.DEPTHWISE):
            rate = self.macs_per_cycle if sort is Sort.DENSE else self.depthwise_macs_per_cycle
            slowdown = self.float_slowdown if node.input.dtype.itemsize > 1 else 1
            results = sum(tensor.size for tensor in known(node.outputs))
            compute = amount * slowdown / rate + results * self.cycles_per_result
            compute /= 1 + (self.cores - 1) * self.parallel_efficiency
        elif sort is Sort.COPY:
            # A transposition moves one element at a time; the others move runs.
            compute = amount * self.cycles_per_element * (node.kind.name == "TRANSPOSE")
        else:
            compute = amount * (self.complex_cycles_per_element if sort is Sort.COMPLEX else self.cycles_per_element)
        time = self.operation_overhead_us + max(compute, memory) / self.clock_mhz
        return Cost(time, "memory" if memory > compute else "compute")
