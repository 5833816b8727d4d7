import msgpack
import numpy as np
import pytest

from nnloop.protocol import NNLoopError
from nnloop.protocol.wire import decode_tensor, encode_inputs, encode_tensor
from nnloop.protocol.wire.tensors import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_round_trip(dtype, shape):
    array = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    decoded = decode_tensor(msgpack.unpackb(msgpack.packb(encode_tensor(array))))
    np.testing.assert_array_equal(decoded, array, strict=True)


def test_the_wire_is_row_major_and_little_endian():
    array = np.array([[1, 2], [3, 4]], ">i2").T
    assert encode_tensor(array) == {"dtype": "int16", "shape": (2, 2), "data": b"\1\0\3\0\2\0\4\0"}


def test_any_nonzero_byte_is_true():
    assert decode_tensor({"dtype": "bool", "shape": [3], "data": b"\0\1\7"}).tobytes() == b"\0\1\1"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dtype": "object"}, "one of bool"),
        ({"dtype": ["uint8"]}, "must be a string"),
        ({"shape": [3]}, "takes 3 bytes, but its data has 4"),
        ({"shape": [5]}, "takes 5 bytes, but its data has 4"),
        ({"shape": [-1]}, "negative"),
        ({"shape": 4}, "must be an array"),
        ({"shape": [4.0]}, "must be an integer"),
        ({"shape": [2**63, 2**63, 0]}, "the limit is"),
        ({"shape": [1] * 100}, "rank"),
        ({"data": None}, "must be binary, not nil"),
        ({"data": "abcd"}, "must be binary, not a string"),
    ],
)
def test_a_wrong_tensor_is_named(change, named):
    with pytest.raises(NNLoopError, match=named):
        decode_tensor({"dtype": "uint8", "shape": [4], "data": b"abcd", **change})


@pytest.mark.parametrize("inputs", [np.zeros(3), [np.array(["text"])], [[[1], [2, 3]]], [object()]])
def test_what_is_not_a_list_of_arrays_is_not_sent(inputs):
    with pytest.raises(NNLoopError, match="INVALID_ARGUMENT"):
        encode_inputs(inputs)
