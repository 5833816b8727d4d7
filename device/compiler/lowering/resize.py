"""The rule for bilinear resizing. Nearest-neighbour resizing is data movement."""

import numpy as np

from ....protocol.graph import Node
from ....protocol.operations.resize import FIXED_POINT_ONE, ResizeBilinear
from ..arithmetic import rounding_shift
from ..ir import F32, I32, I64, Value
from ..kernels.bilinear import Bilinear
from ..views import View, stored_offset
from .context import Lowering
from .rules import lowers


def _between(first: Value, second: Value, weight: Value) -> Value:
    """Two products, not a difference and one, so that equal infinities blend to the same."""
    return second.multiply_add(weight, first * (1 - weight))


@lowers(ResizeBilinear)
def _bilinear(lowering: Lowering, node: Node[ResizeBilinear]) -> View:
    offset, is_fixed = stored_offset(node.input), node.kind.is_fixed_point(node)

    def real(a: Value, b: Value, c: Value, d: Value, down: Value, across: Value) -> Value:
        return _between(_between(a, b, across), _between(c, d, across), down)

    def fixed(a: Value, b: Value, c: Value, d: Value, down: Value, across: Value) -> Value:
        bits = FIXED_POINT_ONE.bit_length() - 1
        top, bottom = ((left - offset << bits) + (right - left) * across for left, right in ((a, b), (c, d)))
        if node.input.dtype == np.int16:
            top, bottom, down = (value.convert(I64) for value in (top, bottom, down))
        return rounding_shift((top << bits) + (bottom - top) * down, 2 * bits).convert(I32) + offset

    def rounded(a: Value, b: Value, c: Value, d: Value, down: Value, across: Value) -> Value:
        a, b, c, d = ((corner - offset).convert(F32) for corner in (a, b, c, d))
        up, back = 1 - down, 1 - across
        # In the reference's order, which decides the last bit.
        return (a * up * back + c * down * back + b * up * across + d * down * across + 0.5).intrinsic("floor").convert(
            I32
        ) + offset

    rows, columns = (
        (lower, upper, weights.astype(np.int32 if is_fixed else np.float32))
        for lower, upper, weights in (node.kind.sources(node, axis) for axis in (1, 2))
    )
    task = Bilinear(
        output=View.empty(node.output.dtype, node.output.shape),
        inputs=(lowering.rows(lowering.view(node.input)),),
        rows=rows,
        columns=columns,
        blend=real if node.input.is_float else fixed if is_fixed else rounded,
    )
    return lowering.add(task)
