"""Fourier transforms and the parts of complex numbers."""

from collections.abc import Sequence
from typing import Any

from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import integers, kind
from ..status import require
from .checks import require_least_rank
from .typed import Typed, require_type


@kind("RFFT2D")
class Rfft2D(Typed):
    """The transform of the last two axes, which are first cut or padded with zeros to `lengths`."""

    types = ("float32",)
    output_types = ("complex64",)

    lengths: tuple[int, ...] = field(default=(), converter=integers)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_least_rank(node.input, 2)
        require(
            len(self.lengths) == 2 and min(self.lengths) > 0,
            f"the transform needs two positive lengths, not {list(self.lengths)}",
        )
        return [(*node.input.shape[:-2], self.lengths[0], self.lengths[1] // 2 + 1)]


@frozen
class ComplexPart(Typed):
    types = ("complex64", "complex128")
    output_types = ("float32", "float64")

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        require_type(node.output, (self.output_types[self.types.index(node.input.dtype.name)],), "output")


@kind("COMPLEX_ABS")
class ComplexAbs(ComplexPart):
    pass


@kind("REAL")
class Real(ComplexPart):
    pass


@kind("IMAG")
class Imag(ComplexPart):
    pass
