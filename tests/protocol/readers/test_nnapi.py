"""NNAPI's rules for operands, graphs and requests."""

import random

import numpy as np
import pytest

from nnloop.device.lowering import evaluate
from nnloop.protocol import ErrorStatus, Model, NNLoopError, limits
from support.data import needs_data
from support.nnapi import constant, given, omitted, one_operation, operand, result, run
from support.nnapi_faults import check_damaged, seed_cases

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def assert_refused(mapping, message, status=ErrorStatus.INVALID_ARGUMENT):
    with pytest.raises(NNLoopError, match=message) as caught:
        Model.from_nnapi(mapping)
    assert caught.value.status is status


def chain():
    """Operands: 0 the input, 1 a temporary, 2 the output."""
    operands = [operand("TENSOR_FLOAT32", [2, 3], lifetime) for lifetime in ("SUBGRAPH_INPUT", "TEMPORARY_VARIABLE")]
    operations = [{"type": "NEG", "inputs": [0], "outputs": [1]}, {"type": "RELU", "inputs": [1], "outputs": [2]}]
    main = {"operands": [*operands, result()], "operations": operations, "inputs": [0], "outputs": [2]}
    return {"relaxed": False, "subgraphs": [main]}, main


def with_operand(type_name, dimensions=(2,), lifetime="NO_VALUE", **fields):
    mapping, main = chain()
    main["operands"].append(operand(type_name, dimensions, lifetime, **fields))
    return mapping


PER_CHANNEL = "TENSOR_QUANT8_SYMM_PER_CHANNEL"


@pytest.mark.parametrize(
    ("type_name", "scales", "zero_points"),
    [
        *[(name, [0], [0]) for name in ("FLOAT32", "INT32", "UINT32", "BOOL", "FLOAT16")],
        *[(name, [0], [0]) for name in ("TENSOR_FLOAT32", "TENSOR_FLOAT16", "TENSOR_BOOL8")],
        ("TENSOR_INT32", [0, 0.5], [0]),
        ("TENSOR_QUANT8_ASYMM", [0.5], range(256)),
        ("TENSOR_QUANT8_ASYMM_SIGNED", [0.5], range(-128, 128)),
        ("TENSOR_QUANT16_ASYMM", [0.5], range(65536)),
        ("TENSOR_QUANT8_SYMM", [0.5], [0]),
        ("TENSOR_QUANT16_SYMM", [0.5], [0]),
    ],
)
def test_scales_and_zero_points_of_each_type(type_name, scales, zero_points):
    for scale in (0, 0.5, -0.5, float("nan"), float("inf"), 1e300):
        for zero_point in (-129, -128, -1, 0, 1, 127, 128, 255, 256, 65535, 65536):
            mapping = with_operand(type_name, (), scale=scale, zero_point=zero_point)
            if scale in scales and zero_point in zero_points:
                assert Model.from_nnapi(mapping).main.tensors[3].scale == scale
            else:
                assert_refused(mapping, "operand 3: .*(scale|zero point)")


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (with_operand("TENSOR_FLOAT64"), "'type' must be one of"),
        (with_operand("OPTIONAL"), "'type' must be one of"),
        (with_operand("TENSOR_INT32", lifetime="FOREVER"), "'lifetime' must be one of"),
        (with_operand("INT32"), "INT32 has no dimensions"),
        (with_operand("TENSOR_INT32", [-1]), "not negative"),
        (with_operand("TENSOR_INT32", [2.0]), "must hold integers"),
        (with_operand("TENSOR_QUANT8_SYMM", scale=1e-60), "positive scale"),
        (with_operand(PER_CHANNEL, channel_dim=0), "expected 2 channel scales, got 0"),
        (with_operand(PER_CHANNEL, channel_scales=[1, 1]), "'channel_dim' is missing"),
        (with_operand(PER_CHANNEL, channel_scales=[1, 1], channel_dim=1), "below the rank"),
        (with_operand(PER_CHANNEL, [0], channel_scales=[1], channel_dim=0), "must be known"),
        (with_operand(PER_CHANNEL, channel_scales=[1, 0], channel_dim=0), "must be positive"),
        (with_operand(PER_CHANNEL, channel_scales=[1, 1], channel_dim=0, scale=1.0), "needs scale 0"),
        (with_operand("TENSOR_INT32", channel_scales=[1, 1], channel_dim=0), "cannot have channel scales"),
        (with_operand("TENSOR_INT32", [], "CONSTANT_COPY", data=bytes(4)), "known dimensions"),
        (with_operand("TENSOR_INT32", [0], "CONSTANT_REFERENCE", data=b""), "known dimensions"),
        (with_operand("TENSOR_INT32", [2], "CONSTANT_COPY", data=bytes(9)), "expected 8 bytes of data, got 9"),
        (with_operand("TENSOR_INT32", [2], "CONSTANT_COPY"), "'data' is missing"),
        (with_operand("TENSOR_INT32", [2], "CONSTANT_COPY", data="12345678"), "must be bytes"),
        (with_operand("TENSOR_INT32", data=bytes(8)), "only a constant has data"),
        (with_operand("SUBGRAPH", []), "go together"),
        (with_operand("INT32", [], "SUBGRAPH", subgraph=0), "go together"),
        (with_operand("SUBGRAPH", [], "SUBGRAPH", subgraph=1), "names subgraph 1, but there are 1"),
        (with_operand("TENSOR_INT32", lifetime="SUBGRAPH_INPUT"), "'inputs' must list each"),
        (with_operand("TENSOR_INT32", lifetime="SUBGRAPH_OUTPUT"), "'outputs' must list each"),
        (with_operand("TENSOR_INT32", lifetime="TEMPORARY_VARIABLE"), "operand 3 .* no operation writes"),
        (None, "expected a map"),
        ({}, "'subgraphs' is missing"),
        ({"subgraphs": []}, "no subgraph"),
        ({"subgraphs": [[]]}, "expected a map"),
        (chain()[0] | {"relaxed": "yes"}, "must be a boolean"),
    ],
)
def test_bad_operands_and_maps(mapping, message):
    assert_refused(mapping, message)


@pytest.mark.parametrize("dimensions", [[2**32], [2**16, 0, 2**16], [2**64] * 4, [1] * (limits.MAX_RANK + 1)])
def test_huge_operands_meet_a_limit(dimensions):
    assert_refused(with_operand("TENSOR_BOOL8", dimensions), "the limit is", ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT)


@pytest.mark.parametrize(("key", "limit"), [("operands", limits.MAX_TENSORS), ("operations", limits.MAX_OPERATIONS)])
def test_counts_are_limited_before_anything_is_read(key, limit):
    mapping, main = chain()
    main[key] = [None] * (limit + 1)
    assert_refused(mapping, f"number of {key}", ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT)


@pytest.mark.parametrize(
    ("graph", "first", "message"),
    [
        ({"operations": []}, {}, "at least one operand and one operation"),
        ({"inputs": [0, 0]}, {}, "'inputs' must list each"),
        ({"outputs": [1]}, {}, "'outputs' must list each"),
        ({}, {"inputs": [3]}, "names operand 3, but there are 3"),
        ({}, {"outputs": [0]}, "writes operand 0, whose lifetime is SUBGRAPH_INPUT"),
        ({}, {"outputs": [2]}, "writes operand 2, as operation 0 does"),
        ({}, {"inputs": [2]}, "cycle"),
        ({}, {"inputs": [1]}, "cycle"),
        ({}, {"inputs": [0, 0]}, r"operation 0 \(NEG\): expected 1 inputs, got 2"),
        ({}, {"type": "LOGICAL_NOT"}, "must be TENSOR_BOOL8, got TENSOR_FLOAT32"),
        ({}, {"type": "OEM_OPERATION"}, r"unsupported operations: 'OEM_OPERATION' \(operation 0\)"),
    ],
)
def test_bad_graphs(graph, first, message):
    mapping, main = chain()
    main["operations"][0].update(first)
    main.update(graph)
    assert_refused(mapping, message)


def test_operations_are_sorted_and_keep_their_indexes():
    mapping, main = chain()
    main["operations"].reverse()
    model = Model.from_nnapi(mapping)
    assert [(operation.index, operation.type) for operation in model.main.operations] == [(1, "NEG"), (0, "RELU")]
    np.testing.assert_array_equal(evaluate(model, [X - 3])[0], np.maximum(3 - X, 0))


def test_an_output_may_be_read_later():
    mapping, main = chain()
    main["operands"][1]["lifetime"], main["outputs"] = "SUBGRAPH_OUTPUT", [2, 1]
    np.testing.assert_array_equal(evaluate(Model.from_nnapi(mapping), [-X]), [X, X])


def test_subgraphs_may_not_call_themselves():
    itself = operand("SUBGRAPH", [], "SUBGRAPH", subgraph=0)
    mapping, _ = one_operation("IF", [given([True]), itself, itself, given([True]), given(X)], [result()])
    assert_refused(mapping, "cycle")


def test_any_byte_but_zero_is_true():
    flags = constant([True] * 3, data=bytes([2, 0, 255]))
    (equal,) = run("EQUAL", [flags, given([True, True, True])], [result("TENSOR_BOOL8")])
    assert equal.tobytes() == bytes([1, 0, 1])


def test_a_constant_is_safe_from_its_callers_later_writes():
    data = bytearray(X.tobytes())
    model = Model.from_nnapi(one_operation("NEG", [constant(X, data=data)], [result()])[0])
    data[:] = bytes(len(data))
    np.testing.assert_array_equal(evaluate(model, [])[0], -X)


@pytest.mark.parametrize("dimensions", [[], [0, 3], [0, 0]])
def test_a_request_fills_in_unknown_dimensions(dimensions):
    np.testing.assert_array_equal(run("NEG", [given(X, dimensions=dimensions)])[0], -X)


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ([given(X, dimensions=[0, 4]), [6]], result(), r"must be float32\[-1, 4\], but its shape is \[2, 3\]"),
        ([given(X, dimensions=[0]), [6]], result(), "but its shape is"),
        ([given(X), given([3, 2])], result(dimensions=[2, 0]), r"declared float32\[2, -1\], but its shape is \[3, 2\]"),
        ([given(X) | {"value": None}, [6]], result(), "input 0 is required, but was omitted"),
        ([given(X), given([6]) | {"value": None}], result(), "shape is required, but was omitted"),
        ([given(X), omitted("TENSOR_INT32")], result(), "input 1 is required, but was omitted"),
    ],
)
def test_bad_requests(inputs, output, message):
    with pytest.raises(NNLoopError, match=f"INVALID_ARGUMENT.*{message}"):
        run("RESHAPE", inputs, [output])


@needs_data
def test_damaged_models_are_refused_for_a_reason_or_run():
    choose, cases = random.Random(0).choice, seed_cases()
    ran = [check_damaged(case, choose) is not None for case in cases for _ in range(6)]
    assert 0.1 < np.mean(ran) < 0.9
