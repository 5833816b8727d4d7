"""What convolutions and matrix products share: multipliers, wide sums, and the rules for their operands."""

import numpy as np
import pytest

from support.layers import FORMS, Form
from support.litert import Constant, Input, Output, Quantization, assert_operator_matches, random_array, schema

STRIDES = {"strideH": 1, "strideW": 1}
OPTIONS = {
    "CONV_2D": schema.Conv2DOptionsT(**STRIDES),
    "DEPTHWISE_CONV_2D": schema.DepthwiseConv2DOptionsT(**STRIDES, depthMultiplier=1),
    "TRANSPOSE_CONV": schema.TransposeConvOptionsT(**STRIDES),
    "FULLY_CONNECTED": schema.FullyConnectedOptionsT(),
    "BATCH_MATMUL": schema.BatchMatMulOptionsT(),
}
WIDE = Form("int16", "int16", "int64")
CASES = [
    *((name, FORMS[form]) for name in list(OPTIONS)[:4] for form in ("uint8", "int8", "int16")),
    ("FULLY_CONNECTED", WIDE),
    ("BATCH_MATMUL", FORMS["int8"]),
    ("BATCH_MATMUL", FORMS["int16"]),
    ("BATCH_MATMUL", WIDE),
]


@pytest.mark.parametrize(("name", "form"), CASES, ids=[f"{name}-{form.data}x{form.weights}" for name, form in CASES])
@pytest.mark.parametrize("scale", [3, 25])
def test_scales_are_multiplied_in_the_precision_that_litert_uses(name, form, scale):
    """The product is 1 in float32 and just above or below it in float64, which decides every tie."""
    inverse = np.float32(1 / scale)
    assert inverse * np.float32(scale) == 1 != float(inverse) * scale
    zero = 128 if form.data == "uint8" else 0
    data = Input((np.arange(-100, 100) + zero).astype(form.data).reshape(1, 1, -1, 1), Quantization(scale, zero))
    weights = Constant(np.ones((1,) * (4 if "CONV" in name else 2), form.weights), Quantization(inverse))
    bias = Constant(np.zeros(1, form.bias), Quantization(1))
    inputs = {"BATCH_MATMUL": [data, weights], "TRANSPOSE_CONV": [np.int32(data.value.shape), weights, data, bias]}
    output = Output(form.data, Quantization(2, zero))
    assert_operator_matches(name, inputs.get(name, [data, weights, bias]), output, OPTIONS[name])


@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_inputs_round_as_litert_rounds_them(asymmetric):
    """Every value is halfway between two steps, and the identity matrix shows which it took."""
    ends = (-100, 155) if asymmetric else (-127, 127)
    rows = np.random.default_rng(0).integers(-100, 100, (20, 21)) + 0.5
    rows[:, :2] = ends
    inputs = [Input(rows.astype(np.float32)), Constant(np.eye(21, dtype=np.int8), Quantization(1))]
    options = schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=asymmetric)
    assert_operator_matches("FULLY_CONNECTED", inputs, Output("float32"), options, tolerance=0)


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_zero_point_on_a_hybrid_filter_is_ignored_as_in_litert(name):
    rng = np.random.default_rng(0)
    shape = (4 if name == "CONV_2D" else 1, 1, 1, 4)
    scaling = Quantization([0.1] * 4, [9] * 4, 3) if name == "DEPTHWISE_CONV_2D" else Quantization(0.1, 9)
    inputs = [Input(random_array(rng, "float32", (1, 2, 3, 4))), Constant(random_array(rng, "int8", shape), scaling)]
    assert_operator_matches(name, [*inputs, np.zeros(4, np.float32)], Output("float32"), OPTIONS[name])
