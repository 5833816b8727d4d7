"""Pools over NHWC images. Padded cells take no part, and stored values are not requantised."""

from collections.abc import Sequence
from typing import Any, ClassVar

from attrs import evolve, field, frozen

from ..graph import Activation, Kind, Node, Shape
from ..graph.kind import integers, kind
from ..graph.quantized import activation
from ..status import require
from .checks import require_rank
from .typed import FLOATS, NARROW, require_type
from .window import Padding, Pads, Window, pads, slide, spread


@frozen
class ImageKind(Kind):
    """An operation from an image to an image of the same type."""

    types: ClassVar[tuple[str, ...]] = (*FLOATS, *NARROW)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, self.types, "input")
        for output in node.outputs:
            require_type(output, (node.input.dtype.name,), "output")


@frozen
class Pool(ImageKind):
    kernel: Shape = field(default=(1, 1), converter=integers)
    stride: Shape = field(default=(1, 1), converter=integers)
    padding: Pads = field(default=Padding.VALID, converter=pads)
    activation: Activation = field(default=Activation.NONE, converter=activation)

    def window(self, node: Node[Any]) -> Window:
        return slide(node.input.shape[1:3], self.kernel, self.stride, (1, 1), self.padding)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 4, "input")
        self.activation.stored_limits(node.output)
        window = self.window(node)
        sides = zip(window.input, window.output, window.before, window.stride, window.kernel, strict=True)
        require(
            all(not out or (n > 0 and pad < taps and (out - 1) * step - pad < n) for n, out, pad, step, taps in sides),
            f"every window must touch the image, got padding {self.padding} for a window {list(self.kernel)}",
        )
        return [(node.input.shape[0], *window.output, node.input.shape[3])] * len(node.outputs)


@kind("AVERAGE_POOL_2D")
class AveragePool2D(Pool):
    """Integers are averaged as stored, zero point included, and ties go away from zero."""


@kind("MAX_POOL_2D")
class MaxPool2D(Pool):
    pass


@kind("L2_POOL_2D")
class L2Pool2D(Pool):
    types = FLOATS


@kind("MaxPoolingWithArgmax2D")
class MaxPoolWithArgmax2D(Pool):
    """MediaPipe's pool. Its second output holds, as floats, each maximum's position within its window."""

    types = ("float32",)
    output_count = 2


@kind("MaxUnpooling2D")
class MaxUnpool2D(ImageKind):
    """MediaPipe's inverse of `MaxPoolWithArgmax2D`. Inputs: maxima and positions. Sides grow by the kernel's size."""

    types = ("float32",)
    required_inputs = 2
    max_inputs = 2

    kernel: Shape = field(default=(1, 1), converter=integers)
    stride: Shape = field(default=(1, 1), converter=integers)

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        require_type(node.inputs[1], self.types, "positions")

    def window(self, node: Node[Any]) -> Window:
        size = node.input.shape[1:3]
        output = tuple(n * taps for n, taps in zip(size, self.kernel, strict=False))
        window = spread(size, self.kernel, self.stride, (1, 1), Padding.VALID, output)
        return evolve(window, before=tuple(max(excess, 0) // 2 for excess in window.after))

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        values, positions = node.inputs
        require_rank(values, 4, "input")
        require(
            positions.shape == values.shape,
            f"the positions must be {values.describe()} like the input, got {positions.describe()}",
        )
        return [(values.shape[0], *self.window(node).output, values.shape[3])]
