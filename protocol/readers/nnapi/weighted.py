"""Convolutions and matrix products."""

from typing import Any

import numpy as np

from ...operations.convolution import Conv2D, DepthwiseConv2D, TransposeConv
from ...operations.matrix import BatchMatmul, FullyConnected
from ...status import require
from .call import Call, reads
from .operands import BOOL, FLOAT, I32, INT, PER_CHANNEL, QS8, QUANT8, SAME, Type

_BIAS_SCALE_TOLERANCE = 1e-6


def _operands(op: Call, weights: Type = PER_CHANNEL) -> tuple[Type, Type, Type]:
    return (FLOAT | QUANT8, SAME, SAME) if op[0].type in FLOAT else (FLOAT | QUANT8, SAME | weights, I32)


def _check_bias(op: Call) -> None:
    data, weights, bias = (op[position].tensor for position in range(3))
    require(bias.rank == 1 or not bias.ranked, f"the bias must have rank 1, got {bias.describe()}")
    expected = 0.0 if op[1].type is PER_CHANNEL else data.scale * weights.scale
    require(
        np.isclose(bias.scale, expected, rtol=_BIAS_SCALE_TOLERANCE, atol=0),
        f"the bias scale is {bias.scale:.9g}, but must be {expected:.9g}",
    )


def _convolution(op: Call, kind: type[Any], explicit: bool, extra: str = "", needs_layout: bool = False) -> None:
    """Read x, w, bias, padding, strides, the attribute `extra` if there is one, activation, layout and dilations."""
    strides = 7 if explicit else 4
    activation = strides + 2 + bool(extra)
    layout = activation + 1
    counts = (layout + 1,) if needs_layout else (layout, layout + 1, layout + 3)
    op.expect(*_operands(op), *[INT] * (layout - 3), BOOL, INT, INT, counts=counts)
    _check_bias(op)
    attributes: dict[str, Any] = {extra: op[activation - 1]} if extra else {}
    if extra and op[activation - 1].tensor.is_constant:
        value = op[activation - 1].tensor.value
        require(value > 0, f"input {activation - 1} must be positive, got {value}")
    if op.name == "CONV_2D":
        attributes["declared_groups"] = 1
    op.emit(
        kind,
        *op.inputs[:3],
        padding=op.pads(3) if explicit else op[3],
        stride=op.height_width(strides),
        activation=op[activation],
        nchw=op.get(layout),
        dilation=op.height_width(layout + 1),
        **attributes,
    )


def _is_explicit(op: Call, implicit_layout: int) -> bool:
    """The count alone is ambiguous: where the implicit form has its layout flag, the explicit one has an integer."""
    return len(op) > implicit_layout and op[implicit_layout].type is not BOOL


@reads("CONV_2D")
def _conv_2d(op: Call) -> None:
    _convolution(op, Conv2D, _is_explicit(op, 7))


@reads("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(op: Call) -> None:
    _convolution(op, DepthwiseConv2D, _is_explicit(op, 8), "declared_multiplier")


@reads("GROUPED_CONV_2D")
def _grouped_conv_2d(op: Call) -> None:
    _convolution(op, Conv2D, _is_explicit(op, 8), "declared_groups", needs_layout=True)


@reads("TRANSPOSE_CONV_2D")
def _transpose_conv_2d(op: Call) -> None:
    if len(op) != 9:
        _convolution(op, TransposeConv, explicit=True, needs_layout=True)
        return
    op.expect(*_operands(op), I32, INT, INT, INT, INT, BOOL)
    _check_bias(op)
    op.emit(
        TransposeConv,
        *op.inputs[:3],
        output_shape=op[3],
        channels_first_shape=op[8],
        padding=op[4],
        stride=op.height_width(5),
        activation=op[7],
        nchw=op[8],
    )


@reads("FULLY_CONNECTED")
def _fully_connected(op: Call) -> None:
    op.expect(*_operands(op, weights=SAME), INT, max_rank=4)
    _check_bias(op)
    data = op[0].tensor
    require(data.rank >= 2 or not data.ranked, f"input 0 must have rank 2 to 4, got {data.describe()}")
    op.emit(FullyConnected, *op.inputs[:3], activation=op[3], double_rounding=True)


@reads("BATCH_MATMUL")
def _batch_matmul(op: Call) -> None:
    op.expect(FLOAT | I32 | QS8, SAME, BOOL, BOOL, counts=(2, 3, 4), max_rank=4)
    left, right = op[0].tensor, op[1].tensor
    require(
        not (left.ranked and right.ranked) or left.admits((*right.shape[:-2], *left.shape[-2:])),
        f"the operands must have equal ranks and batch dimensions, got {left.describe()} and {right.describe()}",
    )
    op.emit(BatchMatmul, op[0], op[1], transpose_left=op.get(2), transpose_right=op.get(3))
