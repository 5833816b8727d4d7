"""Reductions against LiteRT, over random shapes and axes."""

import numpy as np
import pytest

from support.elementwise import cases, compare, compare_as, random_input, trials
from support.litert import Input, Output, Quantization, random_quantization, schema


def shape_and_axes(rng, sizes=(1, 2, 3, 7, 17)):
    """Axes may be negative, repeated or absent."""
    rank = rng.integers(1, 5)
    return rng.choice(sizes, rank), rng.integers(-rank, rank, rng.choice([0, 1, 1, 2, 2, 3]), np.int32)


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        {
            "MEAN SUM REDUCE_MAX REDUCE_MIN": "float32 uint8 int8 int16 int32 int64",
            "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": "bool",
        }
    ),
)
def test_reduction(name, dtype):
    for trial, rng in trials(name, dtype):
        shape, axes = shape_and_axes(rng)
        x = random_input(rng, dtype, shape)
        keeps_scale = name.startswith("REDUCE") or trial % 3 == 2
        result = x.quantization if keeps_scale else random_quantization(rng, dtype, 2 ** rng.uniform(0, 7))
        axes = Input(axes) if trial % 5 == 4 and len(axes) else axes
        compare(name, [x, axes], Output(dtype, result), schema.ReducerOptionsT(trial % 2), trial)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_mean_over_an_image(dtype):
    for trial, rng in trials(dtype):
        x = random_input(rng, dtype, (rng.integers(1, 3), *rng.integers(1, 30, 2), 19))
        result = x.quantization if trial % 3 == 2 else random_quantization(rng, dtype, 4)
        compare("MEAN", [x, np.int32([1, 2])], Output(dtype, result), schema.ReducerOptionsT(trial % 2), trial)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16", "int32", "int64"])
def test_product(dtype):
    for trial, rng in trials(dtype):
        shape, axes = shape_and_axes(rng, (1, 2, 3))
        x = random_input(rng, dtype, shape, span=1.5)
        if dtype in ("int32", "int64"):
            x = Input(x.value % 4 - 1)
        output = Output(dtype, random_quantization(rng, dtype, 2))
        compare("REDUCE_PROD", [x, axes], output, schema.ReducerOptionsT(trial % 2), trial)


@pytest.mark.parametrize("name", ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
def test_float16(name):
    x = random_input(np.random.default_rng(1), "float16", (3, 5, 4))
    compare_as("float32", name, [x, np.int32([1])], Output("float16"), schema.ReducerOptionsT())


@pytest.mark.parametrize(("name", "dtype"), cases({"MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN": "float32 int32"}))
@pytest.mark.parametrize(("shape", "axis"), [((0, 3), 0), ((0, 3), 1), ((), 0)])
def test_empty_and_scalar_inputs(name, dtype, shape, axis):
    x = Input(np.full(shape, 3, dtype))
    compare(name, [x, np.int32([axis])], Output(dtype), schema.ReducerOptionsT(), trial=1)


@pytest.mark.parametrize(("name", "dtype"), cases({"ARG_MAX ARG_MIN": "float32 uint8 int8 int32 bool"}))
def test_index_of_the_first_extremum(name, dtype):
    for trial, rng in trials(name, dtype):
        shape, _ = shape_and_axes(rng)
        x = Input(rng.integers(0, 4, shape).astype(dtype), Quantization(0.5) if "int8" in dtype else None)
        axis = rng.integers(-len(shape), len(shape), (1,) * (trial % 2), rng.choice(["int32", "int64"]))
        index_type = rng.choice(["int32", "int64"]).item()
        options = schema.ArgMaxOptionsT if name == "ARG_MAX" else schema.ArgMinOptionsT
        code = getattr(schema.TensorType, index_type.upper())
        compare(name, [x, np.asarray(axis)], Output(index_type), options(code), trial)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_cumulative_sum(dtype):
    for trial, rng in trials(dtype):
        shape, _ = shape_and_axes(rng)
        axis = np.array(rng.integers(-len(shape), len(shape)), np.int32)
        options = schema.CumsumOptionsT(trial & 1, trial >> 1 & 1)
        compare("CUMSUM", [random_input(rng, dtype, shape), axis], Output(dtype), options, trial)
