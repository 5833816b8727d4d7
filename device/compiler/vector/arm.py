"""The vector layer for NEON with the dot product."""

from attrs import frozen

from ..ir import I8, Pointer, Value
from .portable import Portable


@frozen
class Neon(Portable):
    def dot(self, total: Value, activations: Value, weights: Value) -> Value:
        signed = activations.reinterpret(I8) ^ -128  # sdot takes no unsigned operand; `dot_offset` accounts for this
        return total.code.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, signed, weights.reinterpret(I8))

    def look_up_bytes(self, table: Pointer, indexes: Value) -> Value:
        found = indexes.like(0)
        for start in range(0, 256, 64):  # tbx leaves a lane alone when its index is past the 64 bytes
            rows = [(table + start + 16 * row).load(16) for row in range(4)]
            found = indexes.code.call(indexes.type, "llvm.aarch64.neon.tbx4.v16i8", found, *rows, indexes - start)
        return found
