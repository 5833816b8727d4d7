"""Device actors: a mailbox and long-lived workers for each device, and the supervision of the NPUs' processes."""

from .actor import Actor, Cores
from .jobs import Job, LoadedStep
from .npu import NpuActor

__all__ = ["Actor", "Cores", "Job", "LoadedStep", "NpuActor"]
