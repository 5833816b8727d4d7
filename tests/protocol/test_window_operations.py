"""The rules of convolutions, matrix products, pools and resizes, on which generated code relies."""

import numpy as np
import pytest

from nnloop.protocol import ErrorStatus, ModelBuilder, NNLoopError, Quantization
from nnloop.protocol.graph import Activation
from nnloop.protocol.operations.convolution import Conv2D, Conv3D, DepthwiseConv2D, TransposeConv
from nnloop.protocol.operations.matrix import BatchMatmul, FullyConnected
from nnloop.protocol.operations.pooling import AveragePool2D, L2Pool2D, MaxPool2D, MaxUnpool2D
from nnloop.protocol.operations.resize import ResizeBilinear, ResizeNearestNeighbor
from nnloop.protocol.operations.window import Padding, slide, spread

IMAGE, FILTER = (1, 5, 5, 4), (6, 3, 3, 4)
HALF = Quantization(0.5)


def output_shape(kind, *operands, **output):
    """Each operand is a float32 shape, or (type, shape, quantisation)."""
    builder = ModelBuilder()
    inputs = [builder.input(*each) if isinstance(each[0], str) else builder.input("f4", each) for each in operands]
    return builder.tensors[builder.apply(kind, *inputs, **output)].shape


def test_same_padding_puts_the_odd_cell_after():
    window = slide((5, 6), (2, 3), (1, 2), (1, 2), Padding.SAME)
    assert (window.output, window.before, window.after, window.span) == ((5, 3), (0, 1), (1, 2), (2, 5))


def test_a_transposed_window_may_leave_the_end_of_its_output_untouched():
    window = spread((2, 2), (2, 2), (3, 3), (1, 1), Padding.SAME, (6, 5))
    assert (window.before, window.after) == ((0, 0), (-1, 0))


def test_an_empty_batch_stays_empty():
    assert output_shape(Conv2D(), (0, 5, 5, 4), FILTER) == (0, 3, 3, 6)


@pytest.mark.parametrize(
    ("kind", "operands", "words"),
    [
        (Conv2D(), [(5, 5, 4), FILTER], "input must have rank 4, got shape [5, 5, 4]"),
        (Conv2D(), [(1, 5, 5, 6), FILTER], "must have 4 channels"),
        (Conv2D(), [(1, 5, 5, 16), FILTER], "6 output channels cannot be split into 4 groups"),
        (Conv2D(declared_groups=1), [(1, 5, 5, 8), FILTER], "must have 4 channels"),
        (Conv2D(), [IMAGE, (6, 0, 3, 4)], "must not be empty"),
        (Conv2D(), [IMAGE, FILTER, (5,)], "bias must have 6 values"),
        (Conv2D(), [IMAGE, FILTER, ("int32", (6,))], "bias must be float32"),
        (Conv2D(stride=(0, 1)), [IMAGE, FILTER], "stride must be 2 positive"),
        (Conv2D(dilation=(1,)), [IMAGE, FILTER], "dilation must be 2 positive"),
        (Conv2D(dilation=(3, 1)), [IMAGE, FILTER], "window [7, 3] is larger than the padded input [5, 5]"),
        (Conv2D(dilation=(2**30, 1), padding=Padding.SAME), [IMAGE, FILTER], "must be at most"),
        (Conv2D(padding=(0, -1, 0, 0)), [IMAGE, FILTER], "none negative"),
        (Conv2D(activation=Activation.TANH), [IMAGE, FILTER], "TANH cannot be a fused activation"),
        (Conv2D(), [("int8", IMAGE, HALF), FILTER], "got int8 x float32 -> int8"),
        (Conv2D(), [("int8", IMAGE, HALF), ("int8", FILTER)], "weights must be quantised"),
        (Conv2D(), [("int8", IMAGE), ("int8", FILTER, HALF)], "needs a positive scale"),
        (Conv2D(), [("int8", IMAGE, HALF), ("int8", FILTER, Quantization(2.0**31))], "must be under 2**30"),
        (Conv2D(), [("int16", IMAGE, HALF), ("int8", FILTER, Quantization(2.0**14))], "must be under 2**13"),
        (Conv2D(), [IMAGE, ("int8", FILTER, Quantization([1] * 4, 0, 3))], "6 along axis 0; got 4 along axis 3"),
        (Conv2D(), [IMAGE, ("int8", FILTER, Quantization([1] * 6, range(6), 0))], "one zero point, got 6"),
        (DepthwiseConv2D(), [IMAGE, (2, 3, 3, 4)], "[1, height, width, 4]"),
        (DepthwiseConv2D(declared_multiplier=3), [IMAGE, (1, 3, 3, 8)], "[1, height, width, 12]"),
        (TransposeConv(output_shape=(1, 7, 7, 5)), [IMAGE, FILTER], "end in 6 channels"),
        (TransposeConv(output_shape=(1, -7, 7, 6)), [IMAGE, FILTER], "must be positive"),
        (TransposeConv(padding=(4, 4, 0, 0)), [IMAGE, FILTER], "must be positive"),
        (Conv3D(), [(1, 3, 3, 3, 2), (1, 1, 1, 4, 2)], "must have 4 channels"),
        (FullyConnected(), [(2, 5), (3, 4)], "rows of 4 values"),
        (FullyConnected(keep_dims=True), [(2, 8), (3, 4)], "rows of 4 values"),
        (BatchMatmul(), [(4,), (4, 2)], "rank 2 or more"),
        (BatchMatmul(transpose_right=True), [(3, 4), (4, 2)], "axis that is summed"),
        (BatchMatmul(), [(2, 3, 4), (3, 4, 2)], "must broadcast"),
        (AveragePool2D(kernel=(2, 2), padding=(2, 0, 0, 0)), [IMAGE], "must touch the image"),
        (MaxPool2D(kernel=(2, 2), padding=(0, 0, 0, 2)), [IMAGE], "must touch the image"),
        (L2Pool2D(), [("int8", IMAGE, HALF)], "not int8"),
        (MaxUnpool2D(), [IMAGE, (1, 5, 5, 1)], "positions must be float32[1, 5, 5, 4]"),
        (ResizeBilinear(size=(0, 3)), [IMAGE], "2 positive numbers, got [0, 3]"),
        (ResizeBilinear(size=(3, 3), align_corners=True, half_pixel_centers=True), [IMAGE], "cannot both"),
        (ResizeNearestNeighbor(factors=(np.nan, 1)), [IMAGE], "factors must be 2 positive"),
        (ResizeNearestNeighbor(size=(3, 3)), [(1, 0, 5, 4)], "must have pixels"),
    ],
)
def test_what_is_refused(kind, operands, words):
    with pytest.raises(NNLoopError) as caught:
        output_shape(kind, *operands)
    assert caught.value.status is ErrorStatus.INVALID_ARGUMENT
    assert f"operation 0 ({kind.name})" in caught.value.message and words in caught.value.message
