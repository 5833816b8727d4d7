"""What the kernels that slide a padded window over each channel share."""

from collections.abc import Sequence
from typing import Self

from attrs import evolve, frozen

from ....protocol.operations.window import Window
from ..ir import I64, Index, Pointer
from ..kernel import Kernel
from ..tiles import locate
from .weighted import WeightedTask


@frozen(eq=False, kw_only=True)
class SlidingTask(WeightedTask):
    window: Window
    """Only its kernel, stride, dilation and leading padding count: the views give the sizes."""

    def band(self, first: int, last: int) -> Self | None:
        window, image = self.window, self.inputs[0]
        top = first * window.stride[0] - window.before[0]
        start, end = max(top, 0), min(top + (last - first - 1) * window.stride[0] + window.span[0], image.shape[1])
        if start >= end:
            return None
        cut = self.map_output(lambda view: view.slice(1, first, last))
        window = evolve(window, before=(start - top, window.before[1]))
        return evolve(cut, inputs=(image.slice(1, start, end),), window=window)

    def rows_read(self, output_rows: int) -> list[int]:
        """The input rows under so many adjacent output rows, counted from the first."""
        window = self.window
        return sorted(
            {r * window.stride[0] + k * window.dilation[0] for r in range(output_rows) for k in range(window.kernel[0])}
        )

    def row_pointers(
        self, kernel: Kernel, batch: Index, output_row: Index, rows: Sequence[int], padding: Pointer
    ) -> list[Pointer]:
        """Each of `rows` for a tile, or the row `padding` where it lies outside the image."""
        image, code = self.inputs[0], kernel.code
        # As data, so that all the bands of an image share their code.
        geometry = kernel.table([self.window.before[0], image.shape[1]], "int64").cast(I64)
        top, height = code.index(output_row * self.window.stride[0]) - geometry.load(), (geometry + 1).load()
        first = locate(kernel, image, [batch, top])
        pointers = []
        for row in rows:
            inside = (top + row >= 0) & (top + row < height)
            pointers.append(
                Pointer(inside.select((first + row * image.strides[1]).address, padding.address), first.element)
            )
        return pointers
