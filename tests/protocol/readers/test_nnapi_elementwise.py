"""What NNAPI says of element-wise operations and reductions that no conformance vector shows."""

import numpy as np
import pytest

from nnloop.device.lowering import evaluate
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.readers.nnapi.operands import DTYPES

F32, F16, I32, BOOL8 = "TENSOR_FLOAT32", "TENSOR_FLOAT16", "TENSOR_INT32", "TENSOR_BOOL8"
QU8, QS8 = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED"
SCALARS = {int: "INT32", float: "FLOAT32", bool: "BOOL"}


def tensor(type_name, values=(), scale=0.0, zero_point=0):
    array = np.array(values, DTYPES[type_name])
    return {
        "type": type_name,
        "dimensions": list(array.shape),
        "scale": scale,
        "zero_point": zero_point,
        "lifetime": "CONSTANT_COPY",
        "data": array.tobytes(),
    }


def run(name, inputs, output):
    """Input 0 is the model's; the rest are constants, of which scalars are given as Python values."""
    first, *rest = (each if isinstance(each, dict) else tensor(SCALARS[type(each)], each) for each in inputs)
    value = np.frombuffer(first["data"], DTYPES[first["type"]]).reshape(first["dimensions"])
    operands = [
        first | {"lifetime": "SUBGRAPH_INPUT", "data": b""},
        *rest,
        output | {"lifetime": "SUBGRAPH_OUTPUT", "data": b"", "dimensions": []},
    ]
    operation = {"type": name, "inputs": list(range(len(inputs))), "outputs": [len(inputs)]}
    subgraph = {"operands": operands, "operations": [operation], "inputs": [0], "outputs": [len(inputs)]}
    return evaluate(Model.from_nnapi({"relaxed": False, "subgraphs": [subgraph]}), [value])[0].tolist()


@pytest.mark.parametrize(
    ("name", "inputs", "output", "expected"),
    [
        ("DIV", [tensor(I32, [7, -7, 7, 5]), tensor(I32, [2, 2, -2, 0]), 0], tensor(I32), [3, -4, -4, 0]),
        ("CAST", [tensor(F32, [-3.9, 3.9, 300])], tensor(QU8, scale=0.1, zero_point=9), [0, 3, 255]),
        ("CAST", [tensor(I32, [-1, 256])], tensor(QU8, scale=1.0), [0, 255]),
        ("CAST", [tensor(QU8, [200], 0.5, 100)], tensor(F16), [200]),
        ("CAST", [tensor(F32, [-3.9])], tensor(I32), [-3]),
        ("QUANTIZE", [tensor(F32, [-2.5, -0.5, 0.5, 2.5])], tensor(QS8, scale=1.0), [-3, -1, 1, 3]),
        ("REDUCE_PROD", [tensor(F32, [np.inf, 0]), tensor(I32, [0]), False], tensor(F32), [0]),
        ("MEAN", [tensor(F32, [[1, 3]]), tensor(I32, [1, -1]), 2], tensor(F32), [[2]]),
        ("MEAN", [tensor(F32, [[1, 3]]), tensor(I32, [1]), -1], tensor(F32), [2]),
        ("ARGMAX", [tensor(F32, [1, 5, 5]), 0], tensor(I32), [1]),
        ("ARGMIN", [tensor(QS8, [4, -5, -5], 1.0), -1], tensor(I32), [1]),
        ("LESS", [tensor(QU8, [1, 2], 1e-4), tensor(QU8, [4], 5e-5)], tensor(BOOL8), [True, False]),
        ("MAXIMUM", [tensor(QU8, [10, 2], 1.0), tensor(QU8, [12], 0.5)], tensor(QU8, (), 0.25, 1), [41, 25]),
        (
            "SELECT",
            [tensor(BOOL8, [1, 0]), tensor(QS8, [3, 3], 2.0), tensor(QS8, [4, 4], 0.5)],
            tensor(QS8, scale=1.0),
            [6, 2],
        ),
        ("L2_NORMALIZATION", [tensor(F32, [0, 0])], tensor(F32), [0, 0]),
        ("ELU", [tensor(F32, [-np.inf, 2]), 0.5], tensor(F32), [-0.5, 2]),
        ("LOCAL_RESPONSE_NORMALIZATION", [tensor(F32, [1, 1]), 2**31 - 1, 0.0, 1.0, 1.0], tensor(F32), [0.5, 0.5]),
    ],
)
def test_meaning(name, inputs, output, expected):
    assert run(name, inputs, output) == expected


ROW, BYTES, RANK_5 = tensor(F32, [1, 2]), tensor(QU8, [1, 2], 0.5), tensor(F32, np.ones((1,) * 5))
AXIS = tensor(I32, [0])


@pytest.mark.parametrize(
    ("name", "inputs", "output", "message"),
    [
        ("ADD", [ROW, tensor(F32, [1, 2, 3]), 0], ROW, "[2] and [3] do not broadcast"),
        ("ADD", [ROW, RANK_5, 0], ROW, "rank 4 or less"),
        ("ADD", [ROW, ROW, 4], ROW, "TANH cannot be a fused activation"),
        ("ADD", [AXIS, AXIS, 1], AXIS, "needs activation 0"),
        ("SUB", [ROW, BYTES, 0], ROW, "must be TENSOR_FLOAT32"),
        ("MUL", [BYTES, BYTES, 0], tensor(QU8, scale=0.25), "must exceed the product"),
        ("DIV", [BYTES, BYTES, 0], BYTES, "got TENSOR_QUANT8_ASYMM"),
        ("SELECT", [tensor(BOOL8, [1]), tensor(F32, [[1, 2]]), tensor(F32, [[1, 2]])], ROW, "must be equal"),
        ("FLOOR", [RANK_5], ROW, "rank 4 or less"),
        ("RELU", [BYTES], tensor(QU8, scale=0.25), "must keep the scale"),
        ("LOGISTIC", [BYTES], BYTES, "must have scale 0.00390625 and zero point 0"),
        ("TANH", [BYTES], tensor(QU8, scale=1 / 128), "zero point 128"),
        ("L2_NORMALIZATION", [BYTES], BYTES, "must have scale 0.0078125"),
        ("SOFTMAX", [BYTES, 1.0], BYTES, "must have scale 0.00390625"),
        ("SOFTMAX", [ROW, 0.0], ROW, "beta must be positive"),
        ("SOFTMAX", [ROW, 1.0, 1], ROW, "axis 1 is out of range"),
        ("CAST", [tensor(BOOL8, [1])], ROW, "must be TENSOR_BOOL8"),
        ("MEAN", [BYTES, AXIS, 0], tensor(QU8, scale=0.25), "must keep the scale"),
        ("REDUCE_SUM", [ROW, tensor(I32, [-2]), False], ROW, "axis -2 is out of range"),
        ("LOCAL_RESPONSE_NORMALIZATION", [ROW, -1, 1.0, 1.0, 1.0], ROW, "radius"),
        ("INSTANCE_NORMALIZATION", [ROW, 1.0, 0.0, 0.1, False], ROW, "rank 4"),
    ],
)
def test_refusals(name, inputs, output, message):
    with pytest.raises(NNLoopError) as refusal:
        run(name, inputs, output)
    assert refusal.value.status is ErrorStatus.INVALID_ARGUMENT
    assert name in refusal.value.message and message in refusal.value.message
