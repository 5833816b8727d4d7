"""The CPU as a device."""

from collections.abc import Callable, Mapping
from typing import Any

from ...protocol.graph import Model, Node
from ..contract import CompileOptions, Cost, CustomFunction, Device, Executable
from .interpreter import load_program
from .program import Program, build_program, reference_microseconds


def _reference_cost(node: Node[Any]) -> Cost:
    return Cost(reference_microseconds(node))


class CpuDevice(Device):
    """`cost`, which must be picklable, models the CPU of an emulated board."""

    name = "cpu"

    def __init__(self, cost: Callable[[Node[Any]], Cost] = _reference_cost) -> None:
        self._cost = cost

    def refusal(self, node: Node[Any]) -> None:
        return None

    def cost(self, node: Node[Any]) -> Cost:
        return self._cost(node)

    def compile(self, step: Model, options: CompileOptions) -> Program:
        return build_program(step, options)

    def load(self, compiled: Program, custom: Mapping[str, CustomFunction]) -> Executable:
        return load_program(compiled, custom)
