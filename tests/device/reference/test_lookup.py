"""Selecting by index, key and order, against LiteRT's reference kernels."""

import zlib

import numpy as np
import pytest

from nnloop.device.reference.fingerprint import fingerprint64
from nnloop.protocol import ErrorStatus, NNLoopError
from support.elementwise import run
from support.litert import (
    Constant,
    Input,
    Output,
    Quantization,
    assert_operator_matches,
    random_array,
    random_quantization,
    schema,
)

NUMBERS = ["float32", "uint8", "int8", "int16", "int32", "int64"]


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def tensor_and_output(rng, dtype, shape):
    quantization = random_quantization(rng, dtype)
    return Input(random_array(rng, dtype, shape), quantization), Output(dtype, quantization)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool", "float16"])
@pytest.mark.parametrize(
    ("axis", "batch_dims", "shape", "index_type"),
    [(0, 0, (), "int32"), (-1, 0, (2, 3), "int64"), (2, 1, (2, 5), "int16"), (2, -1, (2, 3, 2), "int32")],
)
def test_gather(rng, dtype, axis, batch_dims, shape, index_type):
    x, output = tensor_and_output(rng, dtype, (2, 3, 4, 5))
    indexes = Input(rng.integers(0, x.value.shape[axis], shape, index_type))
    assert_operator_matches("GATHER", [x, indexes], output, schema.GatherOptionsT(axis, batch_dims), tolerance=0)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
@pytest.mark.parametrize(("shape", "index_type"), [((3,), "int32"), ((5, 1), "int64"), ((2, 4, 2), "int16")])
def test_gather_nd(rng, dtype, shape, index_type):
    x, output = tensor_and_output(rng, dtype, (2, 3, 4))
    indexes = Input(rng.integers(0, (2, 3, 4)[: shape[-1]], shape, index_type))
    assert_operator_matches("GATHER_ND", [x, indexes], output, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int32", "int64", "bool"])
@pytest.mark.parametrize("depth", [1, 3])
def test_scatter_nd_adds_repeated_places(rng, dtype, depth):
    shape = (2, 3, 2)
    updates, output = tensor_and_output(rng, dtype, (2, 5, *shape[depth:]))
    indexes = Input(rng.integers(0, shape[:depth], (2, 5, depth), np.int32))
    assert_operator_matches("SCATTER_ND", [indexes, updates, ints(shape)], output)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize(
    ("indexes", "shape", "values"), [(3, [5], ()), ([4, 0], [5], (2,)), ([[0, 2], [1, 1], [0, 2]], [2, 3], (3,))]
)
def test_sparse_to_dense(rng, dtype, indexes, shape, values):
    operands = [Input(ints(indexes)), ints(shape), *(Input(random_array(rng, dtype, each)) for each in (values, ()))]
    assert_operator_matches("SPARSE_TO_DENSE", operands, Output(dtype), schema.SparseToDenseOptionsT(), tolerance=0)


@pytest.mark.parametrize("dtype", [*NUMBERS, "float16"])
def test_embedding_lookup(rng, dtype):
    table, output = tensor_and_output(rng, dtype, (6, 2, 3))
    assert_operator_matches("EMBEDDING_LOOKUP", [Input(ints([5, 0, 2, 2])), table], output, tolerance=0)


@pytest.mark.parametrize(("dtype", "scales"), [("int8", 1), ("uint8", 1), ("int8", 6)])
def test_embedding_lookup_dequantises(rng, dtype, scales):
    quantization = Quantization(rng.uniform(0.01, 1, scales), [0] * scales, 0 if scales > 1 else None)
    table = Constant(random_array(rng, dtype, (6, 2, 3)), quantization)
    assert_operator_matches("EMBEDDING_LOOKUP", [Input(ints([5, 0, 2])), table], Output("float32"), tolerance=0)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_hashtable_lookup(rng, dtype, shape):
    table, output = tensor_and_output(rng, dtype, shape)
    operands = [Input(ints([7, -9, -3, 100, 4, 12])), ints([-3, 0, 7, 12]), table]
    assert_operator_matches("HASHTABLE_LOOKUP", operands, [output, Output("uint8")], tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int32", "int64", "bool"])
@pytest.mark.parametrize(("shape", "axis", "index_type"), [((), -1, "int32"), ((7,), 0, "int64"), ((3, 4), 1, "int32")])
def test_one_hot(rng, dtype, shape, axis, index_type):
    indexes = Input(rng.integers(-1, 6, shape, index_type))
    operands = [indexes, Input(ints(5)), np.array(3, dtype), np.array(0, dtype)]
    assert_operator_matches("ONE_HOT", operands, Output(dtype), schema.OneHotOptionsT(axis), tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(rng, dtype):
    x = Input((rng.integers(-8, 8, (3, 9)) / 2).astype(dtype))
    assert_operator_matches("BUCKETIZE", [x], Output("int32"), schema.BucketizeOptionsT([-2.0, 0.5, 0.5, 3.0]))


@pytest.mark.parametrize("dtype", ["bool", "float32", "uint8", "int8", "int32", "int64", "uint32"])
def test_where(rng, dtype):
    assert_operator_matches("WHERE", [Input(rng.integers(0, 2, (3, 2, 4)).astype(dtype))], Output("int64"))


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_unique(rng, dtype, index_type):
    x = Input(rng.choice(random_array(rng, dtype, 6), 20))
    options = schema.UniqueOptionsT(getattr(schema.TensorType, index_type.upper()))
    assert_operator_matches("UNIQUE", [x], [Output(dtype), Output(index_type)], options, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_segment_sum(rng, dtype):
    x, output = tensor_and_output(rng, dtype, (6, 2, 3))
    assert_operator_matches("SEGMENT_SUM", [x, Input(ints([0, 0, 1, 2, 2, 2]))], output)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", ["SUM", "PROD", "MAX", "MIN"])
@pytest.mark.parametrize("numbers", [[3, 0, 3], [[0, -1], [3, 0], [1, 3]]])
def test_unsorted_segments(rng, dtype, name, numbers):
    x, output = tensor_and_output(rng, dtype, (3, 2, 4))
    assert_operator_matches(f"UNSORTED_SEGMENT_{name}", [x, Input(ints(numbers)), ints(5)], output, tolerance=0)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("k", "index_type"), [(1, "int32"), (5, "int16"), (20, "int32")])
def test_top_k_puts_the_first_of_equals_first(rng, dtype, k, index_type):
    pool, output = tensor_and_output(rng, dtype, 6)
    x = Input(rng.choice(pool.value, (2, 3, 20)), pool.quantization)
    assert_operator_matches("TOPK_V2", [x, Input(ints(k))], [output, Output(index_type)], tolerance=0)


@pytest.mark.parametrize("width", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 300])
def test_lsh_projection_on_keys_of_every_length_class(rng, width):
    seeds, rows = (
        random_array(rng, "float32", (3, 32 if width % 2 else 20)),
        Input(random_array(rng, "uint8", (5, width))),
    )
    for mode, weights in ((1, []), (2, [random_array(rng, "float32", 5)])):
        options = schema.LSHProjectionOptionsT(mode)
        assert_operator_matches("LSH_PROJECTION", [seeds, rows, *weights], Output("int32"), options)


@pytest.mark.parametrize(("length", "expected"), [(12, 0x9FD5DF33AEFC3D7D), (100, 0x3CFF0F886D8D6195)])
def test_fingerprint(length, expected):
    assert fingerprint64(np.arange(length, dtype=np.uint8)[None]).tolist() == [expected]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_multinomial_draws_litert_s_samples(rng, dtype):
    logits = random_array(rng, "float32", (3, 7))
    logits[0, 2], logits[1, 6] = -np.inf, np.inf
    assert_operator_matches("MULTINOMIAL", [Input(logits), ints(9)], Output(dtype), schema.RandomOptionsT(12, -34))


def test_multinomial_without_seeds_differs_between_runs():
    first, second = (run("MULTINOMIAL", [np.zeros((1, 50), np.float32), ints(40)], Output("int32")) for _ in range(2))
    assert not np.array_equal(first, second)


TABLE = np.zeros((3, 2), np.float32)


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("GATHER", lambda index: [TABLE, Input(ints([0, index]))]),
        ("GATHER_ND", lambda index: [TABLE, Input(ints([[index, 0]]))]),
        ("GATHER_ND", lambda index: [TABLE, Input(ints([[1, index]]))]),
        ("SCATTER_ND", lambda index: [Input(ints([[0], [1], [index]])), TABLE, ints([3, 2])]),
        ("SPARSE_TO_DENSE", lambda index: [Input(ints([index])), ints([3]), np.float32(1), np.float32(0)]),
        ("EMBEDDING_LOOKUP", lambda index: [Input(ints([index])), TABLE]),
    ],
)
def test_an_index_out_of_range_is_refused(name, operands, index):
    with pytest.raises(NNLoopError, match=rf"INVALID_ARGUMENT.*\({name}\).* {index} is out of range"):
        run(name, operands(index), Output("float32"))


@pytest.mark.parametrize(
    ("name", "operands", "status"),
    [
        ("SEGMENT_SUM", [ints([1, 0, 2])], ErrorStatus.INVALID_ARGUMENT),
        ("SEGMENT_SUM", [ints([-1, 0, 2])], ErrorStatus.INVALID_ARGUMENT),
        ("SEGMENT_SUM", [ints([0, 0, 2**31 - 1])], ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT),
        ("UNSORTED_SEGMENT_MAX", [ints([0, 2, 1]), ints(2)], ErrorStatus.INVALID_ARGUMENT),
    ],
)
def test_bad_segment_numbers_are_refused(name, operands, status):
    with pytest.raises(NNLoopError) as caught:
        run(name, [Input(TABLE), *operands], Output("float32"))
    assert caught.value.status is status
