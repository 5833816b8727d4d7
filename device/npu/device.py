"""An emulated NPU as a device, and the list of devices that a user names."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ...protocol.graph import Model, Node
from ...protocol.status import require
from ..contract import CompileOptions, Cost, CustomFunction, Device, Executable, Refusal
from ..cpu import CpuDevice

DEFAULT_DEVICES = ("vsi-npu", "cpu")


class NpuDevice(Device):
    """Answers from its profile, and computes with the CPU's programs, so that the bits are the same."""

    step_overhead_us = 100.0

    def __init__(self, name: str) -> None:
        self.name = name

    def refusal(self, node: Node[Any]) -> Refusal | None:
        taken = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL", "PAD", "RELU", "RESHAPE", "SOFTMAX"}
        return None if node.kind.name in taken else Refusal("operation", node.kind.name, "others")

    def cost(self, node: Node[Any]) -> Cost:
        return Cost(node.output.size / 1e4)

    def compile(self, step: Model, options: CompileOptions) -> Any:
        return CpuDevice().compile(step, options)

    def load(self, compiled: Any, custom: Mapping[str, CustomFunction]) -> Executable:
        return CpuDevice().load(compiled, custom)


def resolve_devices(listed: Iterable[str | os.PathLike[str] | Device] = DEFAULT_DEVICES) -> list[Device]:
    devices = [one if isinstance(one, Device) else CpuDevice() if one == "cpu" else NpuDevice(str(one)) for one in listed]
    require(devices, "list at least one device")
    return devices
