"""The emulated NPUs: profiles, support rules and cost models."""

from .device import DEFAULT_DEVICES, NpuDevice, resolve_devices
from .profile import BUILTIN_PROFILES, Profile, load_profile

__all__ = ["BUILTIN_PROFILES", "DEFAULT_DEVICES", "NpuDevice", "Profile", "load_profile", "resolve_devices"]
