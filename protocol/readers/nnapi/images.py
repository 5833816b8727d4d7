"""Pools and resizes."""

from ...operations.pooling import AveragePool2D, L2Pool2D, MaxPool2D
from ...operations.resize import ResizeBilinear, ResizeNearestNeighbor
from .call import Call, reads
from .operands import BOOL, FLOAT, INT, QUANT8, REAL

_POOLS = {kind.name: kind for kind in (AveragePool2D, L2Pool2D, MaxPool2D)}


@reads(*_POOLS)
def _pool(op: Call) -> None:
    explicit = len(op) > 8
    strides = 5 if explicit else 2
    layout = strides + 5
    op.expect(FLOAT | QUANT8, *[INT] * (layout - 1), BOOL, counts=(7, 8, 10, 11))
    op.keeps_quantization()
    op.emit(
        _POOLS[op.name],
        op[0],
        padding=op.pads(1) if explicit else op[1],
        stride=op.height_width(strides),
        kernel=op.height_width(strides + 2),
        activation=op[strides + 4],
        nchw=op.get(layout),
    )


@reads(ResizeBilinear.name, ResizeNearestNeighbor.name)
def _resize(op: Call) -> None:
    bilinear, by_size = op.name == ResizeBilinear.name, op[1].type is INT
    side = INT if by_size else REAL
    op.expect(FLOAT | QUANT8, side, side, BOOL, BOOL, BOOL, counts=range(3 if bilinear else 4, 7))
    op.keeps_quantization()
    op.emit(
        ResizeBilinear if bilinear else ResizeNearestNeighbor,
        op[0],
        size=op.height_width(1) if by_size else None,
        factors=None if by_size else op.height_width(1),
        nchw=op.get(3),
        align_corners=op.get(4),
        half_pixel_centers=op.get(5),
        fixed_point=False if bilinear else None,
    )
