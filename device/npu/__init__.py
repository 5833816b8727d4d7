"""The emulated NPUs: profiles, support rules and the cost model."""

from .device import DEFAULT_DEVICES, NpuDevice, resolve_devices

__all__ = ["DEFAULT_DEVICES", "NpuDevice", "resolve_devices"]
