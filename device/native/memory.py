"""Page-aligned memory that goes back to the system when it is dropped."""

import contextlib
import mmap
from typing import Any

import numpy as np

from ...protocol.graph import Array

_HUGE_PAGE = 2 << 20


def allocate(size: int, dense: int | None = None) -> Array:
    """Zeroed bytes, of which the first `dense` (by default, all) are sure to be used."""
    dense = size if dense is None else dense
    huge = dense >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
    pages = mmap.mmap(-1, size + (2 * _HUGE_PAGE if huge else 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory = np.frombuffer(pages, np.uint8)
    if not huge:
        return memory[:size]
    # Huge pages spare the TLB, and are physically contiguous, so that data spreads evenly over the cache's sets.
    start = -memory.ctypes.data % _HUGE_PAGE
    with contextlib.suppress(OSError):  # a kernel built without them
        pages.madvise(mmap.MADV_HUGEPAGE, start, -(-dense // _HUGE_PAGE) * _HUGE_PAGE)
    return memory[start : start + size]


class AlignedBytes:
    """Bytes that are page-aligned again after a trip through pickle."""

    def __init__(self, content: Any) -> None:
        self.array = allocate(len(content))
        self.array[:] = np.frombuffer(content, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return AlignedBytes, (self.array.tobytes(),)
