"""What passes between an NPU's actor and its driver service.

Steps are loaded and unloaded by pickled questions. A run is one small fixed message each way. Its tensors and its
cancel flag lie in a window of unnamed shared memory, which the kernel frees with the last process that holds it.
Every step's tensors start at the same offset, since only one runs at a time.
"""

import ctypes
import enum
import mmap
import os
import struct
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...protocol.graph import Array, Shape
from ..contract import Device

RUN = struct.Struct("=qqd?Bd")
"""Step, threads, loop timeout, whether to time layers, fault, the fault's seconds."""
RAN = struct.Struct("=qq?")
"""Nanoseconds on the device, the bytes that follow, and whether they are a pickled error or the layers' times."""

_ALIGNMENT = 64

Port = tuple[np.dtype[Any], Shape]


class Fault(enum.IntEnum):
    CRASH = 1
    HANG = 2
    SLOW = 3
    ERROR = 4


class Load(NamedTuple):
    step: int
    device: Device
    compiled: Any
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Unload(NamedTuple):
    step: int


class Window:
    """The memory that both processes map: the cancel flag, then a step's inputs and outputs."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = self._map(mmap.PAGESIZE)
        self.cancelled = ctypes.c_int32.from_buffer(self._memory)

    @staticmethod
    def create() -> "Window":
        if hasattr(os, "memfd_create"):
            return Window(os.memfd_create("nnloop-npu"))
        with tempfile.TemporaryFile() as file:
            return Window(os.dup(file.fileno()))

    def views(self, load: Load) -> tuple[list[Array], list[Array]]:
        ports: Sequence[Port] = load.inputs + load.outputs
        offsets = [_ALIGNMENT]
        for dtype, shape in ports:
            nbytes = dtype.itemsize * int(np.prod(shape))
            offsets.append(offsets[-1] + nbytes + -nbytes % _ALIGNMENT)
        if offsets[-1] >= len(self._memory):
            # Earlier steps keep their views of the smaller mapping. Doubling keeps such mappings few.
            self._memory = self._map(2 * offsets[-1])
        views = [np.ndarray(shape, dtype, self._memory, at) for (dtype, shape), at in zip(ports, offsets, strict=False)]
        return views[: len(load.inputs)], views[len(load.inputs) :]

    def _map(self, size: int) -> mmap.mmap:
        if os.fstat(self.descriptor).st_size < size:
            os.ftruncate(self.descriptor, size)
        return mmap.mmap(self.descriptor, size)
