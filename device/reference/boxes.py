"""What the operations on boxes share: their values as float32, overlaps, and greedy suppression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node, Tensor
from ...protocol.status import invalid
from .stored import quantize

_BLOCK = 32
"""Hard suppression compares this many boxes at a time, so that it can stop early."""
_BITS = 1 << np.arange(_BLOCK, dtype=np.int64)


def real(tensor: Tensor, values: Array) -> Array:
    values = values.astype(np.float32, copy=False)
    return values if tensor.is_float else (values - tensor.zero_point) * tensor.scale


def real_inputs(node: Node[Any], *inputs: Array) -> list[Array]:
    pairs = zip(node.inputs, inputs, strict=True)
    return [values if values.dtype == np.int32 else real(tensor, values) for tensor, values in pairs]


def stored_outputs(node: Node[Any], *results: Array) -> list[Array]:
    pairs = zip(node.outputs, results, strict=True)
    return [
        quantize(tensor, values) if tensor.dtype.itemsize < 4 and tensor.is_quantized else values
        for tensor, values in pairs
    ]


def check_corners(boxes: Array) -> None:
    ordered = boxes[..., :2] <= boxes[..., 2:]
    if not ordered.all():
        raise invalid(f"a box's second corner cannot come before its first, got {boxes[~ordered.all(-1)][0].tolist()}")


def overlaps(these: Array, those: Array) -> Array:
    """Intersection over union, with a row for each of `these`. An empty box overlaps nothing."""
    a, b = these.T[:, :, None], np.ascontiguousarray(those.T)[:, None]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    a_sides, b_sides = a[2:] - a[:2], b[2:] - b[:2]
    return np.fmax(shared / (a_sides[0] * a_sides[1] + b_sides[0] * b_sides[1] - shared), 0)


def suppress(boxes: Array, threshold: float, limit: int, inclusive: bool = True) -> list[int]:
    """Of boxes ordered best first, the first `limit` that overlap none kept before them by `threshold`."""
    exceeds = np.greater_equal if inclusive else np.greater
    kept: list[int] = []
    left = np.arange(len(boxes))
    while len(left):
        block, left = left[:_BLOCK], left[_BLOCK:]
        rivals, earlier, dropped = boxes[block], len(kept), 0
        # A box's mask has a bit for each box of the block that it would drop.
        masks = exceeds(overlaps(rivals, rivals), threshold) @ _BITS[: len(block)]
        for place, (index, mask) in enumerate(zip(block.tolist(), masks.tolist(), strict=True)):
            if not dropped >> place & 1:
                kept.append(index)
                dropped |= mask
        if len(kept) >= limit:
            break
        left = left[~exceeds(overlaps(boxes[kept[earlier:]], boxes[left]), threshold).any(0)]
    return kept[:limit]


def suppress_softly(
    boxes: Array, scores: Array, limit: int, reduce: Callable[[Array, Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Take the best box up to `limit` times. `reduce(scores, overlaps)` gives the others' scores, and which stay.

    Gives the indexes taken, and their scores at the time.
    """
    left = np.arange(len(boxes))
    taken, taken_scores = [], []
    while len(left) and len(taken) < limit:
        best = scores.argmax()
        taken.append(left[best])
        taken_scores.append(scores[best])
        scores, staying = reduce(scores, overlaps(boxes[left[best], None], boxes[left])[0])
        staying[best] = False
        left, scores = left[staying], scores[staying]
    return np.array(taken, np.intp), np.array(taken_scores, np.float32)
