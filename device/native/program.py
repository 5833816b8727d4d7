"""A compiled run of operations, as plain picklable data."""

from typing import Any

import numpy as np
from attrs import frozen

from ...protocol.graph import Array, Shape
from .memory import AlignedBytes


@frozen
class Port:
    """Where a source or result lies in the arena."""

    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    operands: tuple[int, ...] = ()
    """For a large result: the operands that write it. Each run points them at the caller's array, not the arena."""


@frozen
class Call:
    kernel: str
    first_operand: int
    work: int
    max_pieces: int
    """How many threads the work is worth."""
    operations: tuple[int, ...]
    """The source operations that it computes."""
    fault: str = ""
    """What a non-zero return means."""


@frozen(eq=False)
class NativeProgram:
    driver: bytes
    kernels: tuple[bytes, ...]
    """These are relocatable object files."""
    weights: AlignedBytes
    calls: tuple[Call, ...]
    operand_offsets: Array
    operand_in_weights: Array
    """For each operand, whether its offset counts from the weights or from the arena."""
    arena_bytes: int
    scratch_bytes: int
    sources: tuple[Port, ...]
    results: tuple[Port, ...]
