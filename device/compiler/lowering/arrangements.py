"""Data movement, put off until something needs the data.

The compiler knows nothing of what SLICE, DEPTH_TO_SPACE and the rest mean. It runs their numpy references on the
elements' offsets, and then finds the strides in the result. A chain of such operations so becomes one copy, or none.
"""

from typing import Any

import numpy as np
from attrs import frozen

from ....protocol.graph import Array, Shape
from ..kernels.elementwise import Elementwise
from ..kernels.gather import Gather
from ..task import Task
from ..views import Buffer, View

Pairs = tuple[tuple[int, int], ...]


@frozen(eq=False)
class Arrangement:
    """A tensor given by the offset in a buffer of each of its elements."""

    buffer: Buffer
    offsets: Array

    @staticmethod
    def of(view: View) -> "Arrangement":
        offsets = np.array(view.offset, np.int32)
        for size, stride in zip(view.shape, view.strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(size, dtype=np.int32) * stride)
        return Arrangement(view.buffer, offsets)

    def realize(self) -> tuple[View, list[Task]]:
        """As a view, and the copy, if any, that must be made for it."""
        output, offsets = View.empty(self.buffer.dtype, self.offsets.shape), self.offsets.ravel()
        axes: list[tuple[int, int]] = []  # sizes and strides, innermost first
        starts = offsets
        while len(starts) > 1:
            steps = np.diff(starts)
            size = int(np.gcd.reduce(np.flatnonzero(steps != steps[0]) + 1, initial=len(starts)))
            if size == 1:  # no stride describes this axis, so a table does
                run, stride = axes[0] if axes else (1, 1)
                inputs = (
                    View(self.buffer, (1, self.buffer.size, run), (0, 1, stride)),
                    View.constant(offsets[::run, None]),
                )
                return output, [Gather(output=output.reshaped(1, output.size // run, run), inputs=inputs)]
            axes.append((size, int(steps[0])))
            starts = starts[::size]
        shape, strides = zip(*reversed(axes or [(1, 1)]), strict=True)
        source = View(self.buffer, shape, strides, int(starts[0]))
        if view := source.reshape(output.shape):
            return view, []
        return output, [Elementwise.copy(source, output.reshaped(*shape))]


@frozen(eq=False)
class Padded:
    """A tensor that is a view with a border, which a convolution may supply by itself."""

    view: View
    pairs: Pairs
    fill: Any

    @property
    def shape(self) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(self.view.shape, self.pairs, strict=True))
