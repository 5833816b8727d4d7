"""What a generator writes into: one kernel's code, and the operands and amount of work of one call to it."""

from typing import Any

import numpy as np

from .ir import I8, I32, I64, PTR, Code, Pointer, Value, element_type
from .vector import Vectors
from .views import Buffer, View


class Kernel:
    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.code = Code()
        self.begin, self.end = (Value(self.code, I64, name) for name in ("%begin", "%end"))
        """The units of work to do: at least one."""
        self.work = 1
        self.instructions = 0.0
        """A rough count for all the work, which decides how many threads it is worth."""
        self.operands: list[tuple[Buffer, int]] = []
        self.scratch_bytes = 0
        self.overreach_bytes = 0
        """How far before or after an operand the kernel may read, besides part of a vector."""
        self._pointers: dict[tuple[Buffer, int], Pointer] = {}

    def pointer(self, view: View) -> Pointer:
        key = view.buffer, view.offset
        if key not in self._pointers:
            slot = Pointer(Value(self.code, PTR, "%operands"), PTR, read_only=True) + len(self.operands)
            with self.code.at_entry():
                base = slot.load()
            self.operands.append(key)
            self._pointers[key] = Pointer(base, element_type(view.dtype), read_only=view.buffer.data is not None)
        return self._pointers[key]

    def table(self, values: Any, dtype: Any = None) -> Pointer:
        return self.pointer(View.constant(values, dtype))

    def scratch(self, dtype: Any, size: int) -> Pointer:
        """Memory of this thread's own, with no promised content."""
        start = Pointer(Value(self.code, PTR, "%scratch"), I8) + self.scratch_bytes
        self.scratch_bytes += -(-size * np.dtype(dtype).itemsize // 64) * 64
        return start.cast(element_type(np.dtype(dtype)))

    def uniform(self, values: Any, dtype: Any, lanes: slice = slice(None)) -> Value:
        """The `PerLane` of constants that are the same for every channel."""
        count = len(range(self.vectors.lanes)[lanes])
        return self.code.constant(element_type(np.dtype(dtype)).vector(count), np.ravel(values)[0])

    def fail_if(self, condition: Value) -> None:
        with self.code.when(condition):
            self.code.leave(self.code.constant(I32, 1))
