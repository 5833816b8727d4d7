"""Rules for the pools."""

from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Node
from ....protocol.operations.pooling import AveragePool2D, L2Pool2D, MaxPool2D, Pool
from ....protocol.operations.window import Window
from ..ir import F32, F64, I32, Value
from ..kernel import Kernel
from ..kernels.window import Windowed
from ..views import View, stored_offset
from .context import Lowering
from .rules import lowers, stored_limits

_ONE_PASS_TAPS = 9
_LONGEST_SIDE = 256
_MOST_SUMMED = 2**15
"""Sums of this many 16-bit values fit 32 bits."""


def _is_tiling(window: Window) -> bool:
    """Whether the windows are blocks that neither overlap nor leave the image."""
    sides = zip(window.input, window.output, window.kernel, window.stride, window.before, strict=True)
    return all(not before and (out == 1 or taps == step) and out * taps <= n for n, out, taps, step, before in sides)


def _is_compiled(node: Node[Pool]) -> bool:
    window = node.kind.window(node)
    if node.input.dtype == np.int16 and window.taps > _MOST_SUMMED:
        return False
    return window.taps < 2**23 and (
        (window.output == (1, 1) and _is_tiling(window)) or max(window.kernel) <= _LONGEST_SIDE
    )


def _pool(lowering: Lowering, image: View, window: Window, combine: Any) -> View:
    """In 32-bit elements, which fusion narrows again."""
    batches, _, _, channels = image.shape
    if window.output == (1, 1) and _is_tiling(window):
        return lowering.reduce(image.slice(1, 0, window.kernel[0]).slice(2, 0, window.kernel[1]), (1, 2), combine)
    passes = [window]
    if window.taps > _ONE_PASS_TAPS and min(window.kernel) > 1:
        down, across = (
            {name: getattr(window, name)[axis] for name in ("kernel", "stride", "before")} for axis in (0, 1)
        )
        unit = {"kernel": 1, "stride": 1, "before": 0}
        passes = [
            evolve(window, output=(window.output[0], window.input[1]), **{n: (down[n], unit[n]) for n in unit}),
            evolve(window, **{n: (unit[n], across[n]) for n in unit}),
        ]
    is_float = image.dtype.kind == "f"
    for each in passes:
        least = -np.inf if is_float else np.iinfo(image.dtype).min
        initial = np.array([least if combine == "max" else 0], np.float32 if is_float else np.int32)
        output = View.empty(initial.dtype, (batches, *each.output, channels))
        image = lowering.add(
            Windowed(output=output, inputs=(lowering.rows(image),), window=each, combine=combine, bias=initial)
        )
    return image


def _counts(window: Window) -> View:
    """How many cells of the image each window covers, as [height, width, 1]."""
    sides = []
    for n, out, taps, step, before in zip(
        window.input, window.output, window.kernel, window.stride, window.before, strict=True
    ):
        starts = np.arange(out) * step - before
        sides.append(np.minimum(starts + taps, n) - np.maximum(starts, 0))
    counts = np.outer(*sides)[..., None]
    return View.constant(counts.flat[0] if (counts == counts.flat[0]).all() else counts, np.int32)


@lowers(MaxPool2D, when=_is_compiled)
def _max_pool(lowering: Lowering, node: Node[MaxPool2D]) -> View:
    greatest = _pool(lowering, lowering.view(node.input), node.kind.window(node), "max")
    return lowering.map(
        node.output.dtype, lambda kernel, x: x, greatest, limits=stored_limits(node.output, node.kind.activation)
    )


@lowers(AveragePool2D, L2Pool2D, when=_is_compiled)
def _average_pool(lowering: Lowering, node: Node[Pool]) -> View:
    image, window, offset = lowering.view(node.input), node.kind.window(node), stored_offset(node.input)
    of_squares = isinstance(node.kind, L2Pool2D)
    if of_squares:
        image = lowering.map(np.float32, lambda kernel, x: x * x, image)

    def mean(kernel: Kernel, total: Value, count: Value) -> Value:
        if node.input.is_float:
            return (total / count.convert(F32)).intrinsic("sqrt") if of_squares else total / count.convert(F32)
        total -= count * offset
        half = count >> 1
        # A float64 quotient of 32-bit integers truncates as the integer one does.
        return ((total + (total < 0).select(-half, half)).convert(F64) / count.convert(F64)).convert(I32) + offset

    limits = stored_limits(node.output, node.kind.activation)
    return lowering.map(node.output.dtype, mean, _pool(lowering, image, window, "add"), _counts(window), limits=limits)
