import numpy as np
import pytest
from attrs import evolve

from support.layers import AWKWARD_CHANNELS, FORMS, Form, weighted_operands
from support.litert import Constant, Input, Output, Quantization, assert_operator_matches, random_array, schema

SEEDS = range(5)

DENSE_FORMS = FORMS | {
    "int16-per-tensor": Form("int16", "int8", "int64"),
    "int16-weights": Form("int16", "int16", "int64"),
    "uint8-to-int16": Form("uint8", "uint8", "int32", output="int16"),
}
MATMUL_FORMS = {name: DENSE_FORMS[name] for name in ("float32", "int8", "int16-weights", "int16-per-tensor")} | {
    name: FORMS[name] for name in ("hybrid", "hybrid-per-channel")
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", DENSE_FORMS)
def test_fully_connected(name, seed):
    rng, form = np.random.default_rng([seed, *name.encode()]), DENSE_FORMS[name]
    depth, units = rng.choice([*AWKWARD_CHANNELS, 300]), rng.choice(AWKWARD_CHANNELS)
    shape = (*rng.integers(1, 6, rng.integers(1, 4)), depth)
    data, weights, bias, output = weighted_operands(rng, form, shape, (units, depth), 0, depth)
    options = schema.FullyConnectedOptionsT(
        fusedActivationFunction=rng.choice([0, 0, 1, 2, 3]),
        keepNumDims=rng.random() < 0.5,
        asymmetricQuantizeInputs=seed % 2 == 1,
        quantizedBiasType=schema.TensorType.INT32 if name == "int16-int32-bias" else 0,
    )
    has_bias = seed % 5 != 2 or name == "uint8-to-int16"  # LiteRT crashes on that form without one
    assert_operator_matches(
        "FULLY_CONNECTED", [data, weights, bias if has_bias else None], output, options, form.tolerance
    )


def test_fully_connected_flattens_whatever_divides_into_rows():
    *inputs, output = weighted_operands(np.random.default_rng(0), FORMS["int8"], (2, 3, 4, 5), (7, 30), 0, 30)
    (result,) = assert_operator_matches("FULLY_CONNECTED", inputs, output)
    assert result.shape == (4, 7)


def test_early_dynamic_range_weights_are_signed_although_labelled_uint8():
    data, weights, bias, output = weighted_operands(np.random.default_rng(0), FORMS["hybrid"], (2, 9), (4, 9), 0, 9)
    labelled = evolve(weights, value=weights.value.view(np.uint8))
    assert_operator_matches("FULLY_CONNECTED", [data, labelled, bias], output)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", MATMUL_FORMS)
def test_batch_matmul(name, seed):
    rng, form = np.random.default_rng([seed, *name.encode()]), MATMUL_FORMS[name]
    rows, depth, columns = rng.choice(AWKWARD_CHANNELS, 3)
    adjoint_left, adjoint_right = rng.random(2) < 0.5
    batches = [((), ()), ((3,), (3,)), ((3,), ()), ((2, 1), (3,)), ((1,), (2, 1, 3))]
    # LiteRT's hybrid kernel finds its rows' scales wrongly under more than one batch axis.
    left, right = batches[seed % (3 if form.data != form.weights and form.data == "float32" else 5)]
    left += (depth, rows) if adjoint_left else (rows, depth)
    right += (columns, depth) if adjoint_right else (depth, columns)
    data, weights, _, output = weighted_operands(rng, form, left, right, -2 if adjoint_right else -1, depth)
    if name == "int8":
        weights = Constant(weights.value, Quantization(weights.quantization.scales, rng.integers(-2, 3)))
    if seed % 2 and form.data == form.weights:
        weights = Input(weights.value, weights.quantization)
    options = schema.BatchMatMulOptionsT(adjoint_left, adjoint_right, asymmetricQuantizeInputs=rng.random() < 0.5)
    assert_operator_matches("BATCH_MATMUL", [data, weights], output, options, form.tolerance)


def test_batch_matmul_to_int32_gives_raw_sums():
    rng = np.random.default_rng(0)
    inputs = [Input(random_array(rng, "int8", shape), Quantization(0.1, 3)) for shape in ((2, 3, 40), (2, 40, 5))]
    assert_operator_matches("BATCH_MATMUL", inputs, Output("int32"), schema.BatchMatMulOptionsT())
