"""Functions of one element against LiteRT: every stored value, under many quantisations."""

import itertools

import numpy as np
import pytest

from support.elementwise import ALL_TYPES, QUANTIZED, cases, compare, compare_as, every_value, run, trials
from support.litert import Input, Output, Quantization, random_array, random_quantization, schema

FLOAT_FUNCTIONS = [
    *("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "EXP", "LOG", "SIN", "COS", "SQRT", "RSQRT", "SQUARE"),
    *("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU", "ELU", "GELU", "LOGISTIC", "TANH", "HARD_SWISH"),
    "FAKE_QUANT",
]
FIXED_OUTPUTS = {
    ("LOGISTIC", "uint8"): Quantization(1 / 256, 0),
    ("LOGISTIC", "int8"): Quantization(1 / 256, -128),
    ("LOGISTIC", "int16"): Quantization(1 / 32768),
    ("TANH", "int16"): Quantization(1 / 32768),
}


def options_for(name, rng):
    return {
        "LEAKY_RELU": schema.LeakyReluOptionsT(rng.choice([0.1, 0.2, 0.5, -0.3, 1.7, 0.0])),
        "GELU": schema.GeluOptionsT(rng.random() < 0.5),
        "FAKE_QUANT": schema.FakeQuantOptionsT(rng.uniform(-6, 1), rng.uniform(2, 6), rng.integers(2, 17)),
    }.get(name)


def floats_for(name, rng, dtype):
    values = np.concatenate([rng.standard_normal(200) * 3, np.arange(-8, 8, 0.5)]).astype(dtype)
    return np.abs(values[values != 0]) if name in ("LOG", "SQRT", "RSQRT") else values


@pytest.mark.parametrize("name", FLOAT_FUNCTIONS)
def test_float32(name):
    for trial, rng in itertools.islice(trials(name), 6):
        compare(name, [Input(floats_for(name, rng, "float32"))], Output("float32"), options_for(name, rng), trial, 1e-6)


@pytest.mark.parametrize("name", FLOAT_FUNCTIONS)
def test_float16(name):
    rng = np.random.default_rng(1)
    arguments = name, [Input(floats_for(name, rng, "float16"))], Output("float16"), options_for(name, rng)
    compare_as("float32", *arguments)
    if name in ("NEG", "FLOOR", "ROUND", "SIN", "COS", "GELU", "LOGISTIC", "TANH"):
        compare(*arguments, tolerance=2e-3)


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "ELU", "GELU", "HARD_SWISH", "RELU6", "SIGN"])
def test_activations_of_huge_floats(name):
    for value in (-1e4, -90, 90, 1e4):
        compare(name, [Input(np.float32([value, 1]))], Output("float32"), trial=1)


@pytest.mark.parametrize(
    ("name", "dtype"), cases({"ABS": "int16 int32", "NEG": "int8 int16 int32 int64", "SIGN": "int32 float64"})
)
def test_plain_types(name, dtype):
    compare(name, [Input(random_array(np.random.default_rng(2), dtype, (3, 500)))], Output(dtype))


def test_logical_not():
    compare("LOGICAL_NOT", [Input(np.array([[True, False, True]]))], Output("bool"))


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        {
            "ABS NEG EXP LOG SQRT RSQRT": "int8 int16",
            "RELU RELU6 LEAKY_RELU GELU LOGISTIC TANH": "uint8 int8 int16",
            "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH": "uint8 int8",
            "ELU": "int8",
        }
    ),
)
def test_quantized(name, dtype):
    for trial, rng in trials(name, dtype):
        # Beyond that, LiteRT's tables overflow on the way to an integer.
        span = 2 ** rng.uniform(-2, 3 if name == "EXP" else 6)
        source = random_quantization(rng, dtype, span)
        result = FIXED_OUTPUTS.get((name, dtype)) or random_quantization(rng, dtype, span * 2 ** rng.uniform(-3, 2))
        if trial % 8 == 7 and (name, dtype) not in FIXED_OUTPUTS:
            result = source
        values = every_value(dtype)
        if name in ("SQRT", "RSQRT"):
            values = values[values >= source.zero_points[0]]
        compare(name, [Input(values, source)], Output(dtype, result), options_for(name, rng), trial)


@pytest.mark.parametrize(
    ("name", "source", "result"),
    [
        ("HARD_SWISH", (0.08745534718036652, 0), (0.03411185368895531, -100)),
        ("RSQRT", (0.06645231693983078, -128), (0.005936605855822563, -128)),
    ],
)
def test_scales_that_tell_a_float32_multiplier_from_a_float64_one(name, source, result):
    compare(name, [Input(every_value("int8"), Quantization(*source))], Output("int8", Quantization(*result)), trial=1)


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-11, 2**-10, 1.0005 * 2**-12, 1 / 3000])
def test_int16_sigmoids_at_the_scales_of_recurrent_cells(name, scale):
    source = Input(every_value("int16"), Quantization(scale))
    compare(name, [source], Output("int16", Quantization(2**-15)), trial=1)


@pytest.mark.parametrize(("name", "low", "high"), [("RELU_N1_TO_1", -1024, 1024), ("RELU_0_TO_1", 0, 1024)])
def test_int16_clamps_that_litert_lacks(name, low, high):
    values, quantization = every_value("int16"), Quantization(2**-10)
    actual = run(name, [Input(values, quantization)], Output("int16", quantization))
    np.testing.assert_array_equal(actual, values.clip(low, high))


def test_quantized_values_outside_a_function_s_range_saturate():
    x, output = Input(np.int8([-4, 0, 100]), Quantization(1.0)), Output("int8", Quantization(0.1, -128))
    assert run("SQRT", [x], output).tolist() == [-128, -128, -28]
    assert run("RSQRT", [x], output).tolist() == [127, 127, -127]
    assert run("EXP", [x], output).tolist() == [-128, -118, 127]


def per_channel(rng, dtype, shape, axis):
    zero_points = random_array(rng, dtype, shape[axis]) * (dtype != "int16")
    return Quantization(2 ** rng.uniform(-7, -3, shape[axis]), zero_points, axis)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_floats(dtype):
    for trial, rng in trials(dtype):
        quantization = random_quantization(rng, dtype)
        halves = np.arange(-600, 600) / 2 * quantization.scales[0]
        values = np.concatenate([halves, rng.standard_normal(1200) * 4]).astype(np.float32).reshape(4, 3, 200)
        if trial % 4 == 3:
            quantization = per_channel(rng, dtype, values.shape, trial % 3)
        compare("QUANTIZE", [Input(values)], Output(dtype, quantization, values.shape), trial=trial)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_float16(dtype):
    rng = np.random.default_rng(4)
    compare("QUANTIZE", [Input(random_array(rng, "float16", 2000))], Output(dtype, random_quantization(rng, dtype)))


def test_quantize_saturates_infinities_and_takes_nan_as_zero():
    values = np.float32([-np.inf, -1e30, np.nan, 1e30, np.inf])
    assert run("QUANTIZE", [Input(values)], Output("int8", Quantization(0.5, 3))).tolist() == [-128, -128, 3, 127, 127]


@pytest.mark.parametrize(
    ("source", "target"),
    cases({"uint8 int8": "uint8 int8 int16", "int16": "int8 int16 int32", "int32": "int8 int16"}),
)
def test_requantize(source, target):
    for trial, rng in trials(source, target):
        values = every_value("int16").astype(source) if source == "int32" else every_value(source)
        before = random_quantization(rng, source) or Quantization(2 ** rng.uniform(-14, -12))
        after = random_quantization(rng, target, 2 ** rng.uniform(0, 6)) or Quantization(2 ** rng.uniform(-20, -10))
        compare("QUANTIZE", [Input(values, before)], Output(target, after), trial=trial)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_dequantize(dtype):
    for trial, rng in trials(dtype):
        values = every_value(dtype).reshape(4, 8, -1)
        channels = trial % 4 == 3 and dtype != "int16"
        quantization = per_channel(rng, dtype, values.shape, trial % 3) if channels else random_quantization(rng, dtype)
        compare("DEQUANTIZE", [Input(values, quantization)], Output("float32"), trial=trial, tolerance=0)


def test_dequantize_every_float16():
    compare("DEQUANTIZE", [Input(every_value("uint16").view(np.float16))], Output("float32"), tolerance=0)


@pytest.mark.parametrize("source", ALL_TYPES)
def test_cast(source):
    rng = np.random.default_rng(3)
    for trial, target in enumerate(ALL_TYPES):
        if source == "complex64":
            values = (rng.uniform(0, 100, 50) + 1j * rng.standard_normal(50)).astype(source)
        elif source.startswith("float"):
            values = np.append(rng.uniform(0 if target.startswith("u") else -100, 100, 50), [0, 0.5]).astype(source)
        else:
            values = random_array(rng, source, 200)
        compare("CAST", [Input(values)], Output(target), trial=trial, tolerance=0)


@pytest.mark.parametrize("target", ["uint8", "int8", "int16", "int32", "int64"])
def test_cast_saturates_floats(target):
    limits = np.iinfo(target)
    actual = run("CAST", [Input(np.float32([-np.inf, -1e30, np.nan, 1e30, np.inf]))], Output(target))
    assert actual.tolist() == [limits.min, limits.min, 0, limits.max, limits.max]
