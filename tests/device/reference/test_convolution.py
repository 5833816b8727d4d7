import struct

import numpy as np
import pytest

from support.layers import AWKWARD_CHANNELS, FORMS, weighted_operands
from support.litert import Input, assert_matches_litert, assert_operator_matches, one_operator, schema

SEEDS = range(5)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def geometry(rng, axes="HW", dilated=True):
    """An image size, a kernel size, and the options that go with them."""
    kernel, stride = rng.choice([1, 2, 3, 3, 5], len(axes)), rng.choice([1, 1, 2, 3], len(axes))
    dilation = rng.choice([1, 1, 2, 3] if dilated else [1], len(axes))
    padding = rng.choice([SAME, VALID])
    size = rng.integers(1, 9, len(axes)) + (padding == VALID) * (kernel - 1) * dilation
    options = {"padding": padding, "fusedActivationFunction": rng.choice([0, 0, 1, 2, 3])}
    options |= {f"stride{axis}": step for axis, step in zip(axes, stride, strict=True)}
    if dilated:
        options |= {f"dilation{axis}Factor": gap for axis, gap in zip(axes, dilation, strict=True)}
    return size, kernel, options


def bias_type(form):
    return schema.TensorType.INT32 if (form.data, form.bias) == ("int16", "int32") else 0


def convolved_size(size, kernel, options, axes="HW"):
    stride = np.array([options[f"stride{axis}"] for axis in axes])
    dilation = np.array([options.get(f"dilation{axis}Factor", 1) for axis in axes])
    return -((size - (options["padding"] == VALID) * (kernel - 1) * dilation) // -stride)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", FORMS)
def test_conv_2d(form, seed):
    rng = np.random.default_rng([seed, *form.encode()])
    size, kernel, options = geometry(rng)
    depth, channels = rng.choice(AWKWARD_CHANNELS, 2)
    # LiteRT reads a scale for each channel of a grouped hybrid convolution, whether or not the file has them.
    groups = rng.choice([2, 3]) if seed % 5 == 4 and form != "hybrid" else 1
    shapes = (rng.integers(1, 3), *size, depth * groups), (channels * groups, *kernel, depth)
    *inputs, output = weighted_operands(rng, FORMS[form], *shapes, 0, kernel.prod() * depth)
    options = schema.Conv2DOptionsT(**options, quantizedBiasType=bias_type(FORMS[form]))
    assert_operator_matches("CONV_2D", inputs, output, options, FORMS[form].tolerance)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("hybrid", "int16-int32-bias")])
def test_depthwise_conv_2d(form, seed):
    rng = np.random.default_rng([seed, *form.encode()])
    size, kernel, options = geometry(rng)
    depth, multiplier = rng.choice(AWKWARD_CHANNELS), rng.choice([1, 1, 2, 3])
    shapes = (rng.integers(1, 3), *size, depth), (1, *kernel, depth * multiplier)
    *inputs, output = weighted_operands(rng, FORMS[form], *shapes, 3, kernel.prod())
    options = schema.DepthwiseConv2DOptionsT(**options, depthMultiplier=multiplier)
    assert_operator_matches("DEPTHWISE_CONV_2D", inputs, output, options, FORMS[form].tolerance)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", [form for form in FORMS if form != "hybrid"])
def test_transpose_conv(form, seed):
    rng = np.random.default_rng([seed, *form.encode()])
    size, kernel, options = geometry(rng, dilated=False)
    batch, (depth, channels) = rng.integers(1, 3), rng.choice(AWKWARD_CHANNELS, 2)
    shapes = (batch, *convolved_size(size, kernel, options), depth), (channels, *kernel, depth)
    data, weights, bias, output = weighted_operands(rng, FORMS[form], *shapes, 0, kernel.prod() * depth)
    shape = np.array([batch, *size, channels], np.int32)
    inputs = [Input(shape) if seed % 5 == 3 else shape, weights, data, bias]
    options = schema.TransposeConvOptionsT(**options, quantizedBiasType=bias_type(FORMS[form]))
    has_bias = seed % 5 != 2 or form == "int16-int32-bias"
    assert_operator_matches("TRANSPOSE_CONV", inputs[: 3 + has_bias], output, options)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_3d(seed):
    rng = np.random.default_rng(seed)
    size, kernel, options = geometry(rng, "DHW")
    depth, channels = rng.integers(1, 5, 2)
    *inputs, output = weighted_operands(rng, FORMS["float32"], (2, *size, depth), (*kernel, depth, channels), 4, 1)
    assert_operator_matches("CONV_3D", inputs[: 2 + seed % 2], output, schema.Conv3DOptionsT(**options))


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_3d_transpose(seed):
    rng = np.random.default_rng(seed)
    size, kernel, options = geometry(rng, "DHW")
    depth, channels = rng.integers(1, 5, 2)
    shapes = (2, *convolved_size(size, kernel, options, "DHW"), depth), (*kernel, channels, depth)
    data, weights, bias, output = weighted_operands(rng, FORMS["float32"], *shapes, 3, 1)
    inputs = [np.array([2, *size, channels], np.int32), weights, data, bias][: 3 + seed % 2]
    assert_operator_matches("CONV_3D_TRANSPOSE", inputs, output, schema.Conv3DOptionsT(**options))


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize("kernel", [(2, 2), (4, 3)])
def test_mediapipe_transposed_convolution_is_the_builtin_with_a_bias(kernel, padding):
    rng = np.random.default_rng(0)
    data, weights, bias, output = weighted_operands(rng, FORMS["float32"], (1, 4, 6, 3), (5, *kernel, 3), 0, 1)
    size = (8, 18) if padding == SAME else (6 + kernel[0], 15 + kernel[1])
    options = schema.TransposeConvOptionsT(padding=padding, strideH=2, strideW=3)
    oracle, _ = one_operator("TRANSPOSE_CONV", [np.int32([1, *size, 5]), weights, data, bias], output, options)
    stored = struct.pack("<3i", padding + 1, 3, 2)
    assert_matches_litert(
        *one_operator("Convolution2DTransposeBias", [data, weights, bias], output, stored), oracle=oracle
    )


@pytest.mark.parametrize("form", ["float32", "uint8", "int8-per-channel"])
def test_weights_and_bias_may_be_inputs(form):
    rng = np.random.default_rng(1)
    data, weights, bias, output = weighted_operands(rng, FORMS[form], (1, 6, 6, 3), (4, 3, 3, 3), 0, 27)
    inputs = [data, Input(weights.value, weights.quantization), Input(bias.value, bias.quantization)]
    assert_operator_matches("CONV_2D", inputs, output, schema.Conv2DOptionsT(strideH=1, strideW=1))


@pytest.mark.parametrize("form", ["hybrid", "hybrid-per-channel"])
def test_hybrid_convolution_of_a_blank_image_is_its_bias(form):
    rng = np.random.default_rng(2)
    data, weights, bias, output = weighted_operands(rng, FORMS[form], (2, 3, 3, 3), (4, 3, 3, 3), 0, 27)
    data.value[0] = 0
    options = schema.Conv2DOptionsT(strideH=1, strideW=1)
    (result,) = assert_operator_matches("CONV_2D", [data, weights, bias], output, options)
    assert (result[0] == bias.value).all()
