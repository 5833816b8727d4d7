"""The vector layer for AVX2 and AVX-512."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from ..ir import I8, I16, I32, I64, Pointer, Value
from .portable import PerLane, Portable

_ROUND_DOWN = 9
"""An AVX-512 instruction's own rounding mode, with exceptions suppressed."""


@frozen
class X86(Portable):
    @property
    def cpu(self) -> str:
        return "x86-64-v4" if self.lanes == 16 else "x86-64-v3"

    def _intrinsic(self, name: str) -> str:
        return f"llvm.x86.avx512.{name}.512" if self.lanes == 16 else f"llvm.x86.avx2.{name}"

    def dot(self, total: Value, activations: Value, weights: Value) -> Value:
        if self.dot_depth == 2:
            # Not vpmaddubsw on bytes: it saturates, so it is not exact.
            operands = activations.reinterpret(I16), weights.reinterpret(I16)
            return total + total.code.call(total.type, self._intrinsic("pmadd.wd"), *operands)
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        return total.code.call(total.type, name, total, activations.reinterpret(I8), weights.reinterpret(I8))

    def multiply_high(self, values: Value, factor: Any, addend: Any, shift: int, per_lane: PerLane) -> Value:
        def widened(pairs: Value) -> Value:
            return (pairs.reinterpret(I64) << 32) >> 32  # the pattern that selects vpmuldq, which reads even lanes

        def product(pairs: Value, lanes: slice) -> Value:
            return widened(pairs) * widened(per_lane(factor, np.int64, lanes)) + per_lane(addend, np.int64, lanes)

        even = product(values, slice(0, None, 2))
        odd = product(values.shuffle(lane | 1 for lane in range(self.lanes)), slice(1, None, 2))
        if shift == 31:
            even, odd = even << 1, odd << 1
        high_halves = [lane + self.lanes if lane % 2 else lane + 1 for lane in range(self.lanes)]
        return even.reinterpret(I32).shuffle(high_halves, odd.reinterpret(I32))

    def multiply_add_down(self, a: Value, b: Value, addend: Value) -> Value:
        return a.code.call(a.type, self._intrinsic("vfmadd.ps"), a, b, addend, a.code.constant(I32, _ROUND_DOWN))

    def floor_to_integer(self, values: Value) -> Value:
        code, type = values.code, I32.vector(self.lanes)
        all_lanes, mode = code.constant(I16, -1), code.constant(I32, _ROUND_DOWN)
        return code.call(type, self._intrinsic("mask.cvtps2dq"), values, code.constant(type, 0), all_lanes, mode)

    def pack_bytes(self, parts: Sequence[Value]) -> Value:
        code = parts[0].code
        words = [
            code.call(I16.vector(2 * self.lanes), self._intrinsic("packssdw"), *pair) for pair in (parts[:2], parts[2:])
        ]
        packed = code.call(I8.vector(4 * self.lanes), self._intrinsic("packuswb"), *words)
        # The packs work within 128-bit blocks, which leaves groups of four bytes out of order.
        return packed.reinterpret(I32).shuffle(np.arange(self.lanes).reshape(-1, 4).T.ravel()).reinterpret(I8)

    def look_up_bytes(self, table: Pointer, indexes: Value) -> Value:
        code, width = indexes.code, 4 * self.lanes
        if "avx512vbmi" in self.features:
            name = "llvm.x86.avx512.vpermi2var.qi.512"
            choices = [
                code.call(indexes.type, name, (table + start).load(64), indexes, (table + start + 64).load(64))
                for start in (0, 128)
            ]
        else:
            low_bits = indexes & 15
            rows = [(table + start).load(16).shuffle(lane % 16 for lane in range(width)) for start in range(0, 256, 16)]
            name = self._intrinsic("pshuf.b")
            choices = [code.call(indexes.type, name, row, low_bits) for row in rows]
            for bit in (4, 5, 6):
                is_set = (indexes.reinterpret(I16) << (7 - bit)).reinterpret(I8) < 0
                choices = [is_set.select(high, low) for low, high in zip(choices[::2], choices[1::2], strict=True)]
        return (indexes < 0).select(choices[1], choices[0])
