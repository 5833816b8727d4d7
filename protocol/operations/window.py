"""The geometry of a sliding window, shared by convolutions, transposed convolutions and pools.

Every tuple has one entry for each spatial axis, outermost first: (height, width), or (depth, height, width).
"""

import enum
import math
from typing import Any

from attrs import frozen

from ..graph import Shape
from ..graph.kind import integers
from ..status import invalid, require

MAX_EXTENT = 2**31 - 1
"""Both formats, and the kernels, hold positions in 32 bits."""


class Padding(enum.IntEnum):
    """A padding scheme, by its NNAPI code."""

    SAME = 1
    VALID = 2


Pads = Padding | tuple[int, ...]
"""A scheme, or the cells before and after each axis: (top, bottom, left, right)."""


def pads(value: Any) -> Pads:
    cells = integers(value)
    if len(cells) != 1:
        return cells
    if cells[0] not in tuple(Padding):
        raise invalid(f"the padding scheme must be 1 (SAME) or 2 (VALID), got {cells[0]}")
    return Padding(cells[0])


@frozen
class Window:
    """Tap k of output position i reads input position i * stride + k * dilation - before.

    In a transposed convolution the roles swap: tap k of input position i adds to that position of the output.
    """

    input: Shape
    output: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def span(self) -> Shape:
        """The kernel's size once dilated."""
        return _span(self.kernel, self.dilation)

    @property
    def is_padded(self) -> bool:
        return any(self.before) or any(self.after)


def slide(size: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: Pads) -> Window:
    """The window of a convolution or pool over an image of `size`."""
    _check(len(size), kernel, stride, dilation, padding)
    span = _span(kernel, dilation)
    if isinstance(padding, Padding):
        totals = [
            max(0, (-(-n // step) - 1) * step + reach - n) if padding is Padding.SAME else 0
            for n, reach, step in zip(size, span, stride, strict=True)
        ]
        before, after = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    else:
        before, after = padding[::2], padding[1::2]
    padded = tuple(map(sum, zip(size, before, after, strict=True)))
    require(max(padded) <= MAX_EXTENT, f"the padded input {list(padded)} must be at most {MAX_EXTENT} a side")
    output = tuple((n - reach) // step + 1 for n, reach, step in zip(padded, span, stride, strict=True))
    require(min(output) >= 0, f"the window {list(span)} is larger than the padded input {list(padded)}")
    return Window(size, output, kernel, stride, dilation, before, after)


def spread(size: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: Pads, output: Shape | None) -> Window:
    """The window of a transposed convolution. Without `output`, the padding decides its size."""
    _check(len(size), kernel, stride, dilation, padding)
    full = [(n - 1) * step + reach for n, step, reach in zip(size, stride, _span(kernel, dilation), strict=True)]
    if output is None and padding is Padding.SAME:
        output = tuple(n * step for n, step in zip(size, stride, strict=True))
    elif output is None:
        cropped = (0,) * 2 * len(size) if isinstance(padding, Padding) else padding
        output = tuple(n - sum(cropped[2 * axis : 2 * axis + 2]) for axis, n in enumerate(full))
    require(min(output) > 0, f"the output size must be positive, got {list(output)}")
    require(max(*output, *full) <= MAX_EXTENT, f"the output {full} must be at most {MAX_EXTENT} a side")
    if padding is Padding.VALID:
        before = (0,) * len(size)
    else:
        before = slide(output, kernel, stride, dilation, padding).before if padding is Padding.SAME else padding[::2]
    after = tuple(n - kept - cut for n, kept, cut in zip(full, output, before, strict=True))
    return Window(size, output, kernel, stride, dilation, before, after)


def _span(kernel: Shape, dilation: Shape) -> Shape:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True))


def _check(axes: int, kernel: Shape, stride: Shape, dilation: Shape, padding: Pads) -> None:
    for name, values in (("kernel size", kernel), ("stride", stride), ("dilation", dilation)):
        require(
            len(values) == axes and min(values) > 0 and max(values) <= MAX_EXTENT,
            f"the {name} must be {axes} positive 32-bit numbers, got {list(values)}",
        )
    if not isinstance(padding, Padding):
        require(
            len(padding) == 2 * axes and min(padding) >= 0,
            f"the padding must be {2 * axes} numbers, none negative, got {list(padding)}",
        )
