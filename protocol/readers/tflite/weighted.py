"""Convolutions and matrix products."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite
from attrs import evolve

from ...graph import Operation
from ...operations.convolution import Conv2D, Conv3D, Conv3DTranspose, Convolution, DepthwiseConv2D, TransposeConv
from ...operations.matrix import BatchMatmul, FullyConnected
from ...operations.typed import BYTES
from ...operations.weighted import Weighted
from ...operations.window import pads
from ...status import require
from .images import padding
from .registry import builtin, custom
from .source import SourceOperator, fused_activation


def _weighted(source: SourceOperator, kind: Weighted, inputs: Sequence[int] | None = None, **shape: int) -> Operation:
    operation = source.operation(kind, inputs, **shape)
    data, weights = source.input(inputs[0] if inputs else 0), source.input(1)
    scaling = weights.quantization
    hybrid = data.is_float and weights.dtype.name in BYTES and weights.is_constant
    if (
        hybrid
        and scaling
        and (weights.dtype == np.uint8 or (any(scaling.zero_points) and isinstance(kind, Convolution)))
    ):
        # The first dynamic-range converter labelled signed weights uint8. LiteRT's convolutions ignore a zero point.
        symmetric = evolve(scaling, zero_points=[0] * len(scaling.scales))
        signed = evolve(weights, dtype=np.int8, data=weights.value.view(np.int8), quantization=symmetric)
        return evolve(operation, inputs=(operation.inputs[0], source.subgraph.add(signed), *operation.inputs[2:]))
    return operation


def _attributes(options: Any, axes: str = "HW") -> dict[str, Any]:
    return {
        "activation": fused_activation(options.FusedActivationFunction()),
        "padding": padding(options.Padding()),
        "stride": [getattr(options, f"Stride{axis}")() for axis in axes],
        "dilation": [getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in axes],
    }


@builtin("CONV_2D")
def _conv_2d(source: SourceOperator) -> Operation:
    return _weighted(source, Conv2D(**_attributes(source.options(tflite.Conv2DOptions))))


@builtin("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(source: SourceOperator) -> Operation:
    # Converters have written wrong depth multipliers, so the shapes decide, as in LiteRT.
    return _weighted(source, DepthwiseConv2D(**_attributes(source.options(tflite.DepthwiseConv2DOptions))))


@builtin("TRANSPOSE_CONV")
def _transpose_conv(source: SourceOperator) -> Operation:
    kind = TransposeConv(**_attributes(source.options(tflite.TransposeConvOptions)))
    return _weighted(source, kind, (2, 1, 3), output_shape=0)


@builtin("CONV_3D")
def _conv_3d(source: SourceOperator) -> Operation:
    return source.operation(Conv3D(**_attributes(source.options(tflite.Conv3DOptions), "DHW")))


@builtin("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(source: SourceOperator) -> Operation:
    kind = Conv3DTranspose(**_attributes(source.options(tflite.Conv3DOptions), "DHW"))
    return source.operation(kind, (2, 1, 3), output_shape=0)


@custom("Convolution2DTransposeBias")
def _transpose_conv_with_bias(source: SourceOperator) -> Operation:
    # MediaPipe stores a C struct, whose padding codes are NNAPI's.
    scheme, stride_width, stride_height = struct.unpack_from("<3i", source.custom_options)
    return source.operation(TransposeConv(padding=pads(scheme), stride=(stride_height, stride_width)))


@builtin("FULLY_CONNECTED")
def _fully_connected(source: SourceOperator) -> Operation:
    options = source.options(tflite.FullyConnectedOptions)
    require(options.WeightsFormat() == 0, f"the weights must be in the default format, got {options.WeightsFormat()}")
    kind = FullyConnected(
        activation=fused_activation(options.FusedActivationFunction()),
        keep_dims=options.KeepNumDims(),
        asymmetric_inputs=options.AsymmetricQuantizeInputs(),
    )
    return _weighted(source, kind)


@builtin("BATCH_MATMUL")
def _batch_matmul(source: SourceOperator) -> Operation:
    options = source.options(tflite.BatchMatMulOptions)
    kind = BatchMatmul(
        transpose_left=options.AdjX(),
        transpose_right=options.AdjY(),
        asymmetric_inputs=options.AsymmetricQuantizeInputs(),
    )
    return source.operation(kind)
