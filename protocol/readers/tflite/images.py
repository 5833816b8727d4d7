"""Pools and resizes."""

import struct

import tflite

from ...graph import Operation
from ...operations.pooling import AveragePool2D, L2Pool2D, MaxPool2D, MaxPoolWithArgmax2D, MaxUnpool2D
from ...operations.resize import ResizeBilinear, ResizeNearestNeighbor
from ...operations.window import Padding, pads
from ...status import require
from .registry import builtin, custom
from .source import SourceOperator, fused_activation

_PADDINGS = {tflite.Padding.SAME: Padding.SAME, tflite.Padding.VALID: Padding.VALID}
_POOLS = {kind.name: kind for kind in (AveragePool2D, L2Pool2D, MaxPool2D)}
_RESIZES = {
    ResizeBilinear.name: (ResizeBilinear, tflite.ResizeBilinearOptions),
    ResizeNearestNeighbor.name: (ResizeNearestNeighbor, tflite.ResizeNearestNeighborOptions),
}


def padding(code: int) -> Padding:
    require(code in _PADDINGS, f"the padding must be SAME or VALID, got code {code}")
    return _PADDINGS[code]


@builtin(*_POOLS)
def _pool(source: SourceOperator) -> Operation:
    options = source.options(tflite.Pool2DOptions)
    kind = _POOLS[source.name](
        kernel=(options.FilterHeight(), options.FilterWidth()),
        stride=(options.StrideH(), options.StrideW()),
        padding=padding(options.Padding()),
        activation=fused_activation(options.FusedActivationFunction()),
    )
    return source.operation(kind)


@custom(MaxPoolWithArgmax2D.name, MaxUnpool2D.name)
def _mediapipe_pool(source: SourceOperator) -> Operation:
    # MediaPipe stores a C struct, whose padding codes are NNAPI's.
    scheme, stride_width, stride_height, width, height, activation = struct.unpack_from("<6i", source.custom_options)
    kernel, stride = (height, width), (stride_height, stride_width)
    if source.name == MaxUnpool2D.name:
        return source.operation(MaxUnpool2D(kernel, stride))
    return source.operation(MaxPoolWithArgmax2D(kernel, stride, pads(scheme), fused_activation(activation)))


@builtin(*_RESIZES)
def _resize(source: SourceOperator) -> Operation:
    kind, table = _RESIZES[source.name]
    options = source.options(table)
    resize = kind(align_corners=options.AlignCorners(), half_pixel_centers=options.HalfPixelCenters())
    return source.operation(resize, size=1)
