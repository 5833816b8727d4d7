"""Operations on several tensors against LiteRT: all pairs of 8-bit values, with and without broadcasting."""

import itertools

import numpy as np
import pytest

from nnloop.protocol import NNLoopError
from support.elementwise import ALL_TYPES, QUANTIZED, cases, compare, compare_as, every_value, random_input, run, trials
from support.litert import Input, Output, Quantization, random_array, random_quantization, schema

COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
SHAPES = [
    ((2, 3, 17), (2, 3, 17)),
    ((1, 4, 5, 3), (3,)),
    ((2, 3), ()),
    ((), ()),
    ((3, 1), (2, 1, 5)),
    ((1,), (2, 2, 2, 3)),
    ((2, 1, 3, 1), (1, 4, 1, 5)),
]


def options_for(name, rng):
    activation = rng.choice([0, 0, 1, 2, 3])
    return {
        "ADD": schema.AddOptionsT(activation, False),
        "SUB": schema.SubOptionsT(activation, False),
        "MUL": schema.MulOptionsT(activation),
        "DIV": schema.DivOptionsT(activation),
    }.get(name)


def operands_for(name, rng, dtype, shapes):
    a, b = (random_array(rng, dtype, shape) for shape in shapes)
    if name in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and b.dtype.kind == "i":
        b = np.where(b // 16 == 0, 3, b // 16)
    elif name == "POW":
        a, b = (a % 19 - 9, b % 7) if dtype == "int32" else (abs(a), b)
    elif name == "RIGHT_SHIFT":
        b = b % (8 * b.itemsize)
    elif name in COMPARISONS.split() and dtype != "bool":
        a, b = a // 1 % 3, b // 1 % 3
    return [Input(np.asarray(values, dtype)) for values in (a, b)]


def output_for(name, dtype, quantization=None):
    return Output("bool") if name in COMPARISONS.split() else Output(dtype, quantization)


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        {
            "ADD MUL": "float32 float16 int32 int64",
            "SUB": "float32 int32 int64",
            "MUL": "uint32",
            "DIV POW SQUARED_DIFFERENCE": "float32 int32",
            "FLOOR_DIV FLOOR_MOD": "float32 int8 int16 int32",
            "FLOOR_MOD": "int64",
            "ATAN2": "float32 float16 float64",
            "MAXIMUM MINIMUM": "float32 float16 uint8 int8 int16 int32 int64",
            "PRELU": "float32",
            COMPARISONS: "float32 float16 int32 int64",
            "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL": "int16",
            "EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR": "bool",
            "BITWISE_XOR RIGHT_SHIFT": "uint8 int8 uint16 int16 uint32 int32",
        }
    ),
)
def test_plain_types(name, dtype):
    # LiteRT broadcasts only the second operand of PRELU, and neither of ATAN2.
    shapes = SHAPES[: {"PRELU": 4, "ATAN2": 1}.get(name)]
    for (trial, rng), pair in zip(trials(name, dtype), shapes, strict=False):
        options = None if dtype == "uint32" else options_for(name, rng)
        tolerance = 2e-3 if dtype == "float16" else 1e-6
        compare(name, operands_for(name, rng, dtype, pair), output_for(name, dtype), options, trial, tolerance)


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        {
            "SUB DIV FLOOR_DIV FLOOR_MOD POW SQUARED_DIFFERENCE PRELU": "float16",
            "ADD SUB MUL NOT_EQUAL": "int16",
            "FLOOR_DIV": "int64",
            COMPARISONS: "uint8 int8",
        }
    ),
)
def test_plain_types_by_a_wider_one(name, dtype):
    operands = operands_for(name, np.random.default_rng(1), dtype, SHAPES[1])
    if dtype == "int16":
        operands = [Input(each.value >> 8) for each in operands]
    compare_as("float32" if dtype == "float16" else "int32", name, operands, output_for(name, dtype))


def test_complex_product():
    a, b = random_array(np.random.default_rng(2), "float32", (2, 3, 10)).view(np.complex64)
    compare("MUL", [Input(a), Input(b[0])], Output("complex64"))


def real(values, quantization):
    return (values.astype(np.float32) - quantization.zero_points[0]) * quantization.scales[0]


def value_pairs(rng, dtype, broadcast):
    """A column and a row that hold every 8-bit value, or 256 16-bit ones of all magnitudes."""
    a, b = (
        random_array(rng, dtype, 256) >> rng.integers(0, 12, 256, dtype) if dtype == "int16" else every_value(dtype)
        for _ in range(2)
    )
    return (a[:, None], b) if broadcast else (np.repeat(a, 256).reshape(256, 256), np.tile(b, (256, 1)))


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases({f"ADD SUB MUL PRELU MAXIMUM MINIMUM {COMPARISONS}": " ".join(QUANTIZED), "SQUARED_DIFFERENCE": "int8"}),
)
def test_quantized(name, dtype):
    for trial, rng in trials(name, dtype):
        first, second, result = (random_quantization(rng, dtype, 2 ** rng.uniform(0, 5)) for _ in range(3))
        a, b = value_pairs(rng, dtype, broadcast=trial % 2)
        if name == "PRELU":
            a = np.broadcast_to(a, (256, 256)).copy()
            if dtype == "int16":
                b, second = b.astype(np.int8), random_quantization(rng, "int8")
        inputs = [Input(a, first), Input(b, second)]
        compare(name, inputs, output_for(name, dtype, result), options_for(name, rng), trial)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantized_division(dtype):
    for trial, rng in trials(dtype):
        first, second, result = (random_quantization(rng, dtype, 2 ** rng.uniform(0, 5)) for _ in range(3))
        if dtype == "int16":  # LiteRT's shift must not be negative, which bounds the multiplier
            result = random_quantization(rng, dtype, 2 ** rng.uniform(10, 12))
        a, b = (values.ravel() for values in value_pairs(rng, dtype, broadcast=False))
        # LiteRT refuses a stored divisor of zero as well as a real one.
        a, b = (values[(b != 0) & (b != second.zero_points[0])] for values in (a, b))
        steps = real(a, first) / real(b, second) / result.scales[0]
        output = Output(dtype, result)

        # For a quotient below one step LiteRT may shift by 32 bits or more, which C++ leaves undefined.
        small = abs(steps) < 1
        actual = run("DIV", [Input(a[small], first), Input(b[small], second)], output)
        expected = np.clip(steps[small] + result.zero_points[0], np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=0.501)
        inputs = [Input(a[~small], first), Input(b[~small], second)]
        compare("DIV", inputs, output, options_for("DIV", rng), trial)


def test_int16_prelu_with_int16_alpha():
    """LiteRT would read this alpha as int8, so it is given one."""
    rng = np.random.default_rng(3)
    x, alpha = random_input(rng, "int16", (50, 7)), random_input(rng, "int8", (7,), span=1)
    wide, output = Input(alpha.value.astype(np.int16), alpha.quantization), Output("int16", x.quantization)
    compare("PRELU", [x, alpha], output, trial=1)
    np.testing.assert_array_equal(run("PRELU", [x, wide], output), run("PRELU", [x, alpha], output))


@pytest.mark.parametrize(("name", "dtype"), cases({"MUL PRELU": "uint8 int8"}))
def test_multipliers_above_one(name, dtype):
    for trial, rng in itertools.islice(trials(name, dtype), 6):
        a, b = (Input(values, random_quantization(rng, dtype, 200)) for values in value_pairs(rng, dtype, False))
        compare(name, [a, b], Output(dtype, random_quantization(rng, dtype, 20)), options_for(name, rng), trial)


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("scales", [(1, 1, 1), (1 / 2, 1, 1), (1, 1 / 8, 1), (1 / 4, 1, 1), (0.3, 1, 1)])
def test_int16_with_power_of_two_scales(name, scales):
    first, second, result = (Quantization(scale / 4096) for scale in scales)
    for trial, rng in itertools.islice(trials(name), 4):
        a, b = value_pairs(rng, "int16", broadcast=trial % 2 and name == "SUB")  # LiteRT's ADD aborts on it
        options = options_for(name, rng)
        options.potScaleInt16 = True
        compare(name, [Input(a, first), Input(b, second)], Output("int16", result), options, trial)


@pytest.mark.parametrize("name", COMPARISONS.split())
def test_comparisons_with_scales_from_one_up(name):
    """LiteRT's kernel cannot take these, so its float kernel is given the real values."""
    a, b = value_pairs(None, "int8", broadcast=True)
    inputs = [Input(a, Quantization(1.0, 3)), Input(b, Quantization(2.5, -7))]
    floats = [Input(real(each.value, each.quantization)) for each in inputs]
    compare(name, floats, Output("bool"), trial=1)
    np.testing.assert_array_equal(run(name, inputs, Output("bool")), run(name, floats, Output("bool")))


@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.parametrize("name", ["SELECT", "SELECT_V2"])
def test_select(name, dtype):
    shapes = [((2, 3, 4),) * 3, ((), (2, 3), (2, 3))]
    shapes.append(((3,), (3, 3, 2), (3, 3, 2)) if name == "SELECT" else ((3, 1), (2, 1, 4), ()))
    for (trial, rng), (condition, *sides) in zip(trials(name, dtype), shapes, strict=False):
        quantization = random_quantization(rng, dtype)
        inputs = [Input(random_array(rng, "int16", shape).astype(dtype), quantization) for shape in sides]
        compare(name, [random_input(rng, "bool", condition), *inputs], Output(dtype, quantization), trial=trial)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("count", [2, 5])
def test_add_n(dtype, count):
    rng = np.random.default_rng(count)
    compare("ADD_N", [random_input(rng, dtype, (3, 7)) for _ in range(count)], Output(dtype))


@pytest.mark.parametrize("name", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_integer_division_by_zero_is_refused(name):
    with pytest.raises(NNLoopError, match="division by zero"):
        run(name, [Input(np.int32([4, 5])), Input(np.int32([2, 0]))], Output("int32"))


def test_negative_integer_power_is_refused():
    with pytest.raises(NNLoopError, match="negative power"):
        run("POW", [Input(np.int32([4])), Input(np.int32([-1]))], Output("int32"))
