"""An emulated NPU as a device, and the list of devices that a user names."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from attrs import evolve

from ...protocol.graph import Model, Node, Operation, Subgraph
from ...protocol.status import invalid, require
from ..contract import CompileOptions, Cost, CustomFunction, Device, Executable, Refusal
from ..cpu import CpuDevice
from ..cpu.program import is_static
from .ethos.dilation import dilated_convolutions
from .ethos.hardware import EthosU
from .ethos.layout import Layout
from .ethos.lowering import ethos_cost
from .profile import Profile, load_profile
from .rules import first_refusal

DEFAULT_DEVICES = ("vsi-npu", "cpu")

DeviceName = str | os.PathLike[str] | Device


class NpuDevice(Device):
    """Answers from its profile, and computes with the CPU's programs, so that the bits are the same."""

    def __init__(self, profile: Profile | str | os.PathLike[str]) -> None:
        self.profile = profile if isinstance(profile, Profile) else load_profile(profile)
        self.name = self.profile.name
        self.step_overhead_us = self.profile.driver.step_overhead_us
        self._rules = self.profile.support.by_operation()

    def refusal(self, node: Node[Any]) -> Refusal | None:
        return first_refusal(self._rules, node)

    def cost(self, node: Node[Any]) -> Cost:
        npu = self.profile.npu
        return ethos_cost(Layout(npu), node) if isinstance(npu, EthosU) else npu.cost(node)

    def refusal_within(self, graph: Subgraph) -> Callable[[Node[Any]], Refusal | None]:
        """A finer `refusal` for the operations of one graph: those that are fused share one answer."""
        fused = self._fused(graph)
        return lambda node: self.refusal(graph.node(fused[node.operation]) if node.operation in fused else node)

    def cost_within(self, graph: Subgraph, accepts: Callable[[Node[Any]], bool]) -> Callable[[Node[Any]], Cost]:
        """A finer `cost` for the operations of one graph, which knows each one's neighbours."""
        if not isinstance(self.profile.npu, EthosU):
            return self.cost
        layout, fused = Layout(self.profile.npu), self._fused(graph)
        operations = dict.fromkeys(fused.get(operation, operation) for operation in graph.operations)
        layout.survey(evolve(graph, operations=tuple(operations)), accepts)

        def cost(node: Node[Any]) -> Cost:
            whole = fused.get(node.operation)
            if whole is None:
                return ethos_cost(layout, node)
            return ethos_cost(layout, graph.node(whole)) if whole.index == node.operation.index else Cost(0.0)

        return cost

    def _fused(self, graph: Subgraph) -> dict[Operation, Operation]:
        trios = dilated_convolutions(graph) if isinstance(self.profile.npu, EthosU) else {}
        return {
            part: whole
            for part, whole in trios.items()
            if is_static(node := graph.node(whole)) and not self.refusal(node)
        }

    def transfer_us(self, nbytes: int) -> float:
        return nbytes / self.profile.driver.copy_bytes_per_us

    def compile(self, step: Model, options: CompileOptions) -> Any:
        return CpuDevice().compile(step, options)

    def load(self, compiled: Any, custom: Mapping[str, CustomFunction]) -> Executable:
        return CpuDevice().load(compiled, custom)


def resolve_devices(listed: Iterable[DeviceName] = DEFAULT_DEVICES) -> list[Device]:
    """Devices for "cpu", profiles' names, profiles' paths and `Device` objects, in the same order.

    "cpu" is modelled as the CPU of the first NPU's board, or of the default board if no profile is listed.
    """
    require(
        isinstance(listed, Iterable) and not isinstance(listed, str | bytes),
        f"devices must be a list, such as {list(DEFAULT_DEVICES)}, not {listed!r}",
    )
    named = [None if name == CpuDevice.name else _device(name) for name in listed]
    require(named, "devices must list at least one device")
    board = next((one.profile for one in named if isinstance(one, NpuDevice)), None) or load_profile(DEFAULT_DEVICES[0])
    devices = [device or CpuDevice(board.cpu.cost) for device in named]
    for name, count in Counter(device.name for device in devices).items():
        require(count == 1, f"{count} devices are named {name!r}; each needs a name of its own")
    return devices


def _device(name: DeviceName) -> Device:
    if isinstance(name, str | os.PathLike):
        return NpuDevice(name)
    if not isinstance(name, Device):
        raise invalid(f"a device must be a name, the path of a profile or a Device object, not {name!r}")
    require(isinstance(getattr(name, "name", None), str), f"the device {type(name).__name__} must have a `name`")
    return name
