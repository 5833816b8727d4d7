"""Operations on narrow integers as tables. The numpy reference fills them, so their arithmetic is written once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Array, Node, Tensor
from ...reference import compute
from ..views import to_stored
from .context import BYTE_VALUES


def from_stored(tensor: Tensor, stored: Array) -> Array:
    return (stored ^ 128).view(np.int8) if tensor.dtype == np.int8 else stored.astype(tensor.dtype)


def tabulate(node: Node[Any], stored: Sequence[Array]) -> Array:
    """The stored results for these stored operands, which broadcast."""
    operands = [from_stored(tensor, values) for tensor, values in zip(node.inputs, stored, strict=True)]
    if len({tensor.shape for tensor in node.inputs}) == 1:
        operands = np.broadcast_arrays(*operands)  # LiteRT may round otherwise when it broadcasts
    inputs = tuple(evolve(t, shape=values.shape, data=None) for t, values in zip(node.inputs, operands, strict=True))
    output = evolve(node.output, shape=np.broadcast_shapes(*(values.shape for values in operands)))
    return to_stored(compute(evolve(node, inputs=inputs, outputs=(output,)), operands)[0])


def tabulate_pairs(node: Node[Any]) -> Array:
    """[first byte, second byte]"""
    return tabulate(node, [BYTE_VALUES[:, None], BYTE_VALUES[None, :]])


def linear_form(table: Array, first: float, second: float) -> tuple[int, int, int, int] | None:
    """(p, q, c, n) such that the table is (a * p + b * q + c) >> n, clamped, for every pair of bytes; if any is found.

    `first` and `second` are the real slopes. LiteRT's ADD rounds five times, but so finely that one rounding, of nearly
    the same slopes, mostly gives the same 65,536 results at a fifth of the cost.
    """
    shift = 30 - int(np.log2(256 * (abs(first) + abs(second)) + 256))
    if shift < 12:
        return None
    a, b = np.divmod(np.arange(1 << 16), 256)
    floors, low, high = table.ravel().astype(np.int64) << shift, table.min(), table.max()
    p, q = round(first * 2**shift), round(second * 2**shift)
    # Each result bounds c from below and above, but where it was clamped. Only the tightest bounds can matter.
    least = floors - a * p - b * q
    below, above = np.flatnonzero(table > low), np.flatnonzero(table < high)
    if low == high:
        return 0, 0, int(low), 0
    reach = np.arange(-3, 4)
    below = below[least[below] >= least[below].max() - 256 * 12]
    above = above[least[above] <= least[above].min() + 256 * 12]
    for more_p, more_q in sorted(np.stack(np.meshgrid(reach, reach), -1).reshape(-1, 2).tolist(), key=np.linalg.norm):
        lowest, highest = (least[at] - a[at] * more_p - b[at] * more_q for at in (below, above))
        if (c := int(lowest.max())) < highest.min() + (1 << shift):
            total = a * (p + more_p) + b * (q + more_q) + c
            if np.abs(total).max() < 2**31 and (np.clip(total >> shift, low, high) == table.ravel()).all():
                return p + more_p, q + more_q, c, shift
    return None
