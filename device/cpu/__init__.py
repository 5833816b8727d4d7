"""The CPU: the device that takes every operation, and the programs that all devices compute with."""

from .device import CpuDevice
from .program import Program, worth_compiling

__all__ = ["CpuDevice", "Program", "worth_compiling"]
