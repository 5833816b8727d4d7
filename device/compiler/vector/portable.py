"""The vector layer in LLVM's generic operations, which compile for any machine. Instruction sets override parts."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from attrs import frozen

from ..ir import I8, I16, I32, I64, Pointer, Value


class PerLane(Protocol):
    """Gives a vector of constants for the lanes at hand, from one value or one for each channel."""

    def __call__(self, values: Any, dtype: Any, lanes: slice = slice(None)) -> Value: ...


@frozen
class Portable:
    features: tuple[str, ...] = ()
    lanes: int = 4
    """32-bit lanes in a vector."""
    registers: int = 16
    dot_depth: int = 2
    """Products that `dot` adds to a lane: four of bytes, or two of 16-bit integers."""
    dot_offset: int = 0
    """What `dot` takes off each activation."""
    rounds_down: bool = False
    """Whether `multiply_add_down` and `floor_to_integer` exist."""

    @property
    def cpu(self) -> str:
        return ""

    @property
    def dot_weights(self) -> np.dtype[Any]:
        return np.dtype(np.int8 if self.dot_depth == 4 else np.int16)

    @property
    def dot_activations(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.dot_depth == 4 else np.int16)

    def dot(self, total: Value, activations: Value, weights: Value) -> Value:
        """Add to each lane of `total` the products of the activations and weights packed in the same lane."""
        products = activations.reinterpret(I16).convert(I32) * weights.reinterpret(I16).convert(I32)
        count = 2 * self.lanes
        return total + (products.shuffle(range(0, count, 2)) + products.shuffle(range(1, count, 2)))

    def multiply_high(self, values: Value, factor: Any, addend: Any, shift: int, per_lane: PerLane) -> Value:
        """The low 32 bits of (values * factor + addend) >> shift, worked in 64 bits. `shift` is 31 or 32."""
        product = values.convert(I64) * per_lane(factor, np.int32).convert(I64)
        return ((product + per_lane(addend, np.int64)) >> shift).convert(I32)

    def multiply_add_down(self, a: Value, b: Value, addend: Value) -> Value:
        """Fused, and rounded toward minus infinity."""
        raise NotImplementedError

    def floor_to_integer(self, values: Value) -> Value:
        raise NotImplementedError

    def pack_bytes(self, parts: Sequence[Value]) -> Value:
        """Four vectors as one of unsigned bytes, in order, saturating."""
        words = [part.clamp(-32768, 32767).convert(I16) for part in parts]
        low, high = (first.join(second).clamp(0, 255).convert(I8) for first, second in (words[:2], words[2:]))
        return low.join(high)

    def look_up_bytes(self, table: Pointer, indexes: Value) -> Value:
        """Each byte's entry in a table of 256."""
        return table.gather(indexes.opaque().convert(I32, unsigned=True))
