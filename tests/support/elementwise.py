"""Operands for the differential tests of element-wise operations and reductions."""

import zlib

import numpy as np

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model

from .litert import (
    Input,
    Output,
    assert_close,
    assert_matches_litert,
    one_operator,
    random_array,
    random_quantization,
    run_litert,
)

TRIALS = 24
QUANTIZED = ("uint8", "int8", "int16")
ALL_TYPES = (*QUANTIZED, "uint16", "int32", "uint32", "int64", "float16", "float32", "float64", "complex64", "bool")


def trials(*key):
    """(trial, generator) pairs, seeded by the test's parameters."""
    rng = np.random.default_rng(zlib.crc32(repr(key).encode()))
    return ((trial, rng) for trial in range(TRIALS))


def cases(table):
    """(operator, type) pairs from {"operator ...": "type ..."}."""
    return [(name, dtype) for names, types in table.items() for name in names.split() for dtype in types.split()]


def every_value(dtype):
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype)


def random_input(rng, dtype, shape, span=8.0):
    return Input(random_array(rng, dtype, shape), random_quantization(rng, dtype, span))


def run(name, inputs, output, options=None):
    """The reference's output for one operator."""
    content, values = one_operator(name, inputs, output, options)
    return evaluate(Model.from_tflite(content), values)[0]


def compare(name, inputs, output, options=None, trial=0, tolerance=1e-5):
    """Hold the reference to LiteRT. Compiling takes far longer, so the kernels join in on trial 0 alone."""
    content, values = one_operator(name, inputs, output, options)
    if trial == 0:
        assert_matches_litert(content, values, tolerance)
    else:
        actual, expected = evaluate(Model.from_tflite(content), values), run_litert(content, values)
        assert_close(actual[0], expected[0], tolerance, f"trial {trial}: {inputs} -> {output}")


def compare_as(wide, name, inputs, output, options=None):
    """For a type that LiteRT has no kernel for: hold nnloop to LiteRT's result in the type `wide`, converted back."""
    narrow = inputs[-1].value.dtype if isinstance(inputs[-1], Input) else inputs[0].value.dtype
    widened = [Input(each.value.astype(wide)) if isinstance(each, Input) else each for each in inputs]
    wide_output = Output(wide) if output.dtype == narrow else output
    expected = run_litert(*one_operator(name, widened, wide_output, options))[0]
    assert_close(run(name, inputs, output, options), expected.astype(output.dtype), 1e-3)
