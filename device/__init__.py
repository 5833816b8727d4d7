"""Who computes: the device contract, the CPU, the emulated NPUs, the numpy reference and the kernel compiler."""

from .contract import CompileOptions, Cost, Device, Executable, Refusal, RunControl
from .spans import LayerSpan, Spans

__all__ = ["CompileOptions", "Cost", "Device", "Executable", "LayerSpan", "Refusal", "RunControl", "Spans"]
