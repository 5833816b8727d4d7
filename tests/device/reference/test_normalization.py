"""Softmax and the normalisations against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from support.elementwise import cases, compare, compare_as, random_input, run, trials
from support.litert import Input, Output, Quantization, assert_close, one_operator, run_litert, schema

PROBABILITIES = {
    "uint8": Quantization(1 / 256, 0),
    "int8": Quantization(1 / 256, -128),
    "int16": Quantization(1 / 32768),
}


def rows(rng, dtype):
    depth = rng.choice([1, 2, 3, 10, 17, 100, 500])
    shape = (*[2] * rng.integers(0, 3), 2000 // depth, depth)
    return random_input(rng, dtype, shape, span=2 ** rng.uniform(-1, 8))


@pytest.mark.parametrize(
    ("source", "target"),
    cases({"float32": "float32", "float16": "float16", "uint8": "uint8 int16", "int8": "int8 int16", "int16": "int16"}),
)
def test_softmax(source, target):
    for trial, rng in trials(source, target):
        result = Quantization(2**-16, -32768) if source != target else PROBABILITIES.get(target)
        options = schema.SoftmaxOptionsT(rng.choice([1.0, 1.0, 0.3, 2.5]))
        tolerance = 1e-2 if source == "float16" else 1e-5
        compare("SOFTMAX", [rows(rng, source)], Output(target, result), options, trial, tolerance)


@pytest.mark.parametrize("depth", [600, 5000, 70000])
def test_softmax_of_flat_rows_that_overflow_litert_s_sum(depth):
    x = Input(np.zeros((1, depth), np.int8), Quantization(0.1))
    actual = run("SOFTMAX", [x], Output("int16", Quantization(2**-16, -32768)), schema.SoftmaxOptionsT(1.0))
    assert (actual == round(65536 / depth) - 32768).all()


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_log_softmax(dtype):
    result = None if dtype == "float32" else Quantization(1 / 16, np.iinfo(dtype).max)
    for trial, rng in trials(dtype):
        compare("LOG_SOFTMAX", [rows(rng, dtype)], Output(dtype, result), trial=trial)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_l2_normalization(dtype):
    result = None if dtype == "float32" else Quantization(1 / 128, 128 * (dtype == "uint8"))
    for trial, rng in trials(dtype):
        x = rows(rng, dtype)
        x.value[..., 0, :] = x.quantization.zero_points[0] if result else 0
        compare("L2_NORMALIZATION", [x], Output(dtype, result), schema.L2NormOptionsT(), trial)


@pytest.mark.parametrize("name", ["LOG_SOFTMAX", "L2_NORMALIZATION"])
def test_float16(name):
    options = schema.L2NormOptionsT() if name == "L2_NORMALIZATION" else None
    compare_as(
        "float32", name, [random_input(np.random.default_rng(1), "float16", (5, 40))], Output("float16"), options
    )


@pytest.mark.parametrize("radius", [0, 1, 2, 5, 8, 20])
def test_local_response_normalization(radius):
    """LiteRT's reference kernel leaves out the window's last channel. Its default kernel, like TensorFlow, does not."""
    x = random_input(np.random.default_rng(radius), "float32", (2, 3, 2, 8))
    options = schema.LocalResponseNormalizationOptionsT(radius, 2.0, 0.4, 0.75)
    arguments = "LOCAL_RESPONSE_NORMALIZATION", [x], Output("float32"), options
    content, values = one_operator(*arguments)
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    default_kernels = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    assert_close(run(*arguments), run_litert(default_kernels, values)[0])
    if radius >= 8:
        compare(*arguments)
