"""Data movement and construction, against LiteRT's reference kernels."""

import math

import numpy as np
import pytest

from nnloop.protocol import NNLoopError
from support.elementwise import run
from support.litert import (
    Constant,
    Input,
    Output,
    Quantization,
    assert_matches_litert,
    assert_operator_matches,
    one_operator,
    random_array,
    random_quantization,
    schema,
)

COMMON = ["float32", "uint8", "int8", "int32"]
NUMBERS = [*COMMON, "int16", "int64"]
REAL = [*NUMBERS, "bool", "float16"]
ALL = [*REAL, "complex64"]


class Case:
    """Draws one operator's operands. Parameters are constants in some rounds and inputs in others."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.late = np.random.default_rng(seed), dtype, seed % 2
        self.quantization = random_quantization(self.rng, dtype)
        self.output = Output(dtype, self.quantization)

    def sizes(self, count, low=1, high=4):
        return self.rng.integers(low, high, count, endpoint=True)

    def shape(self, least=1, most=4):
        return self.sizes(self.rng.integers(least, most, endpoint=True)).tolist()

    def axis(self, rank):
        return int(self.rng.integers(-rank, rank))

    def tensor(self, shape):
        return Input(random_array(self.rng, self.dtype, tuple(shape)), self.quantization)

    def parameter(self, values, dtype=np.int32):
        return (Input if self.late else Constant)(np.array(values, dtype))


def reshape(case):
    shape = case.shape()
    target = case.rng.permutation([*shape, 1])
    target[0] = -1
    return [case.tensor(shape), case.parameter(target)], case.output


def squeeze(case):
    shape = [1, *case.shape(most=2), 1]
    return [case.tensor(shape)], case.output, schema.SqueezeOptionsT([-1] if case.late else [])


def expand_dims(case):
    shape = case.shape(0)
    return [case.tensor(shape), case.parameter(case.axis(len(shape) + 1))], case.output


def transpose(case):
    shape = case.shape(most=6)
    return [case.tensor(shape), case.parameter(case.rng.permutation(len(shape)) - case.late * len(shape))], case.output


def concatenation(case):
    shape = case.shape()
    axis = case.axis(len(shape))
    parts = [case.tensor(np.where(np.arange(len(shape)) == axis % len(shape), size, shape)) for size in case.sizes(3)]
    return parts, case.output, schema.ConcatenationOptionsT(axis)


def pack(case):
    shape = case.shape(0)
    return [case.tensor(shape) for _ in range(3)], case.output, schema.PackOptionsT(3, case.axis(len(shape) + 1))


def unpack(case):
    shape = case.shape()
    axis = case.axis(len(shape))
    return [case.tensor(shape)], [case.output] * shape[axis], schema.UnpackOptionsT(shape[axis], axis)


def split(case):
    shape = case.shape()
    axis = case.axis(len(shape))
    shape[axis] *= 3
    return [case.parameter(axis), case.tensor(shape)], [case.output] * 3, schema.SplitOptionsT(3)


def split_v(case):
    shape, sizes = case.shape(), case.sizes(3)
    axis = case.axis(len(shape))
    shape[axis], sizes[1] = sum(sizes), -1
    return (
        [case.tensor(shape), case.parameter(sizes), case.parameter(axis)],
        [case.output] * 3,
        schema.SplitVOptionsT(3),
    )


def slice_(case):
    begin = case.sizes(len(size := case.shape(most=5)), 0, 2)
    shape = begin + size + case.sizes(len(size), 0, 1)
    size[0] = -1
    return [case.tensor(shape), case.parameter(begin, np.int64), case.parameter(size, np.int64)], case.output


def strided_slice(case):
    shape = case.sizes(3, 4, 6)
    begin, end, strides = [1, -1, 0], [-1, 0, 9], [1, -2, 2]
    options = schema.StridedSliceOptionsT(beginMask=case.late, shrinkAxisMask=4 * int(case.sizes(1, 0, 1)[0]))
    return [case.tensor(shape), *map(case.parameter, (begin, end, strides))], case.output, options


def pad(case):
    shape = case.shape(most=5)
    return [case.tensor(shape), case.parameter(case.sizes((len(shape), 2), 0, 2))], case.output


def padv2(case):
    inputs, output = pad(case)
    return [*inputs, case.tensor(())], output


def mirror_pad(case):
    shape, mode = case.shape(), int(case.rng.integers(2))
    paddings = [case.sizes(2, 0, size - 1 + mode) for size in shape]
    return [case.tensor(shape), case.parameter(paddings)], case.output, schema.MirrorPadOptionsT(mode)


def tile(case):
    shape = case.shape()
    return [case.tensor(shape), case.parameter(case.sizes(len(shape), 1, 3))], case.output


def reverse_v2(case):
    shape = case.shape(2)
    axes = [0, 1] if case.rng.random() < 0.5 else [case.axis(len(shape))]
    return [case.tensor(shape), case.parameter(axes)], case.output


def reverse_sequence(case):
    shape = case.shape(2)
    sequence, batch = case.rng.permutation(len(shape))[:2]
    lengths = case.parameter(case.sizes(shape[batch], 0, shape[sequence]))
    return [case.tensor(shape), lengths], case.output, schema.ReverseSequenceOptionsT(sequence, batch)


def broadcast_to(case):
    target = case.shape(2, 6)
    return [case.tensor(np.where(case.sizes(len(target), 0, 1), target, 1)[1:]), case.parameter(target)], case.output


def broadcast_args(case):
    target = case.shape(2)
    first = np.where(case.sizes(len(target), 0, 1), target, 1)[1:]
    return [Input(first.astype(case.dtype)), case.parameter([*target[:-1], 1], case.dtype)], case.output


def depth_to_space(case):
    block = int(case.rng.integers(1, 4))
    return [case.tensor(case.sizes(4) * [1, 1, 1, block**2])], case.output, schema.DepthToSpaceOptionsT(block)


def space_to_depth(case):
    block = int(case.rng.integers(1, 4))
    return [case.tensor(case.sizes(4) * [1, block, block, 1])], case.output, schema.SpaceToDepthOptionsT(block)


def space_to_batch_nd(case):
    block = case.sizes(case.rng.integers(1, 3), 1, 3)
    paddings = case.sizes((len(block), 2), 0, 1)
    spatial = block * case.sizes(len(block), 3, 4) - paddings.sum(1)
    return [case.tensor([2, *spatial, 3]), case.parameter(block), case.parameter(paddings)], case.output


def batch_to_space_nd(case):
    block = case.sizes(case.rng.integers(1, 3), 1, 3)
    shape = [2 * math.prod(block), *case.sizes(len(block), 3, 4), 3]
    return [case.tensor(shape), case.parameter(block), case.parameter(case.sizes((len(block), 2), 0, 1))], case.output


def shape_of(case):
    dtype, code = ("int64", schema.TensorType.INT64) if case.late else ("int32", schema.TensorType.INT32)
    return [case.tensor(case.shape())], Output(dtype), schema.ShapeOptionsT(code)


def rank(case):
    return [case.tensor(case.shape(0))], Output("int32")


def zeros_like(case):
    return [case.tensor(case.shape(0))], case.output


def fill(case):
    return [case.parameter(case.shape()), case.tensor(())], case.output


def range_(case):
    start, delta = case.rng.uniform(-50, 50), case.rng.uniform(1, 3) * case.rng.choice([-1, 1])
    return [case.parameter(value, case.dtype) for value in (start, start + 40 * delta, delta)], case.output


def dynamic_update_slice(case):
    update = case.shape()
    whole = case.tensor(update + case.sizes(len(update), 0, 3))
    return [whole, case.tensor(update), case.parameter(case.sizes(len(update), -1, 4))], case.output


def matrix_diag(case):
    return [case.tensor(case.shape())], case.output


def matrix_set_diag(case):
    shape = case.shape(2)
    return [case.tensor(shape), case.tensor([*shape[:-2], min(shape[-2:])])], case.output


OPERATORS = {
    "RESHAPE": (reshape, ALL),
    "SQUEEZE": (squeeze, ALL),
    "EXPAND_DIMS": (expand_dims, ALL),
    "TRANSPOSE": (transpose, ALL),
    "CONCATENATION": (concatenation, [*REAL, "uint32"]),
    "PACK": (pack, [*NUMBERS, "uint32"]),
    "UNPACK": (unpack, [*COMMON, "int16", "bool", "float16"]),
    "SPLIT": (split, NUMBERS),
    "SPLIT_V": (split_v, NUMBERS),
    "SLICE": (slice_, ALL),
    "STRIDED_SLICE": (strided_slice, ALL),
    "PAD": (pad, REAL),
    "PADV2": (padv2, REAL),
    "MIRROR_PAD": (mirror_pad, ALL),
    "TILE": (tile, ALL),
    "REVERSE_V2": (reverse_v2, REAL),
    "REVERSE_SEQUENCE": (reverse_sequence, ["float32", "uint8", "int16", "int32", "int64"]),
    "BROADCAST_TO": (broadcast_to, ALL),
    "BROADCAST_ARGS": (broadcast_args, ["int32", "int64"]),
    "DEPTH_TO_SPACE": (depth_to_space, [*COMMON, "int64"]),
    "SPACE_TO_DEPTH": (space_to_depth, [*COMMON, "int64"]),
    "SPACE_TO_BATCH_ND": (space_to_batch_nd, ALL),
    "BATCH_TO_SPACE_ND": (batch_to_space_nd, ALL),
    "SHAPE": (shape_of, ALL),
    "RANK": (rank, ALL),
    "ZEROS_LIKE": (zeros_like, ["float32", "int32", "int64"]),
    "FILL": (fill, ALL),
    "RANGE": (range_, ["float32", "int32", "int64"]),
    "DYNAMIC_UPDATE_SLICE": (dynamic_update_slice, ALL),
    "MATRIX_DIAG": (matrix_diag, NUMBERS),
    "MATRIX_SET_DIAG": (matrix_set_diag, NUMBERS),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, (_, types) in OPERATORS.items() for dtype in types]
)
def test_operator_matches_litert(name, dtype):
    (draw, types), version = OPERATORS[name], 2 if name == "BROADCAST_TO" else 1
    for turn in range(2):
        assert_operator_matches(name, *draw(Case(2 * types.index(dtype) + turn, dtype)), tolerance=0, version=version)


def ints(*values):
    return np.array(values, np.int32)


def random_subscripts(rng, shape):
    """Python subscripts, and the same as STRIDED_SLICE's operands and options."""
    kinds = list(rng.choice(["slice", "slice", "index"], rng.integers(1, len(shape), endpoint=True)))
    for extra in ("ellipsis", "new"):
        if rng.random() < 0.4:
            kinds.insert(rng.integers(len(kinds) + 1), extra)
    begin, end = rng.integers(-5, 6, (2, len(kinds)), np.int32)
    strides = rng.choice(ints(-2, -1, 1, 1, 2, 3), len(kinds))
    options, subscripts = schema.StridedSliceOptionsT(), []
    for entry, kind in enumerate(kinds):
        open_begin, open_end = (kind == "slice" and rng.random() < 0.5 for _ in range(2))
        options.beginMask |= open_begin << entry
        options.endMask |= open_end << entry
        options.ellipsisMask |= (kind == "ellipsis") << entry
        options.newAxisMask |= (kind == "new") << entry
        options.shrinkAxisMask |= (kind == "index") << entry
        if kind == "index":
            begin[entry], strides[entry] = rng.integers(-min(shape), min(shape)), 1
        bounds = slice(None if open_begin else begin[entry], None if open_end else end[entry], strides[entry])
        subscripts.append({"slice": bounds, "index": begin[entry], "ellipsis": ..., "new": None}[kind])
    return tuple(subscripts), [begin, end, strides], options


def test_strided_slice_masks_are_pythons_subscripts():
    rng = np.random.default_rng(0)
    for turn in range(200):
        x = random_array(rng, "int32", rng.integers(2, 5, rng.integers(1, 5)))
        subscripts, operands, options = random_subscripts(rng, x.shape)
        arguments = "STRIDED_SLICE", [Input(x), *operands], Output("int32"), options
        # LiteRT aborts its process on some empty slices, and misreads an ellipsis that stands for no axis.
        idle_ellipsis = options.ellipsisMask and sum(each not in (None, ...) for each in subscripts) == x.ndim
        comparable = x[subscripts].size and not idle_ellipsis
        (actual,) = assert_operator_matches(*arguments) if turn < 80 and comparable else [run(*arguments)]
        np.testing.assert_array_equal(actual, x[subscripts], strict=True)


def test_strided_slice_with_an_offset_end():
    x = np.arange(42, dtype=np.int32).reshape(6, 7)
    operands = [Input(x), Input(ints(1, -5)), ints(3, 4), ints(1, 2)]
    (actual,) = assert_operator_matches(
        "STRIDED_SLICE", operands, Output("int32"), schema.StridedSliceOptionsT(offset=True)
    )
    np.testing.assert_array_equal(actual, x[1:4, 2:6:2])


@pytest.mark.parametrize("seed", range(12))
def test_concatenation_rescales_uint8(seed):
    rng = np.random.default_rng(seed)
    output = Output("uint8", random_quantization(rng, "uint8"))
    every = np.arange(256, dtype=np.uint8).reshape(2, 128)
    parts = [Input(every, random_quantization(rng, "uint8")) for _ in range(3)] + [Input(every, output.quantization)]
    assert_operator_matches("CONCATENATION", parts, output, schema.ConcatenationOptionsT(1))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("bool", "uint8"),
        ("float32", "int32"),
        ("uint32", "uint8"),
        ("int16", "uint32"),
        ("int64", "float16"),
        ("complex64", "int8"),
    ],
)
def test_bitcast(source, target):
    assert_operator_matches("BITCAST", [Input(random_array(np.random.default_rng(0), source, (3, 2)))], Output(target))


@pytest.mark.parametrize(("shape", "option"), [((2, 3), [3, -1]), ((1, 1), [0])])
def test_reshape_takes_its_shape_from_old_options(shape, option):
    x = random_array(np.random.default_rng(0), "float32", shape)
    assert_operator_matches("RESHAPE", [Input(x)], Output("float32"), schema.ReshapeOptionsT(option))


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("RESHAPE", [ints(0, -1, 3)], (0, 2, 3)),
        ("RESHAPE", [ints(-1, 2)], (0, 2)),
        ("TRANSPOSE", [ints(1, 0)], (6, 0)),
        ("TILE", [ints(2, 2)], (0, 12)),
        ("PAD", [ints([1, 1], [0, 1])], (2, 7)),
    ],
)
def test_empty_tensors(name, parameters, expected):
    (actual,) = assert_operator_matches(name, [Input(np.empty((0, 6), np.float32)), *parameters], Output("float32"))
    assert actual.shape == expected


@pytest.mark.parametrize(
    ("name", "parameters", "options", "message"),
    [
        ("RESHAPE", [ints(5, -1)], None, r"cannot reshape \[2, 3\] to \[5, -1\]"),
        ("RESHAPE", [ints(-1, -1)], None, "one -1"),
        ("SQUEEZE", [], schema.SqueezeOptionsT([1]), "must have size 1"),
        ("EXPAND_DIMS", [ints(3)], None, "axis 3 is out of range"),
        ("TRANSPOSE", [ints(1, 1)], None, "repeats an axis"),
        ("TRANSPOSE", [np.array([1, 0], np.float32)], None, "permutation must be"),
        ("SLICE", [ints(1, 1), ints(1, 3)], None, "does not fit"),
        ("SLICE", [ints(-1, 0), ints(1, 1)], None, "does not fit"),
        ("STRIDED_SLICE", [ints(0), ints(1), ints(0)], None, "stride cannot be 0"),
        ("STRIDED_SLICE", [ints(2), ints(3), ints(1)], schema.StridedSliceOptionsT(shrinkAxisMask=1), "out of range"),
        ("PAD", [ints([0, -1], [0, 0])], None, "at least 0"),
        ("PAD", [ints([0, 1])], None, "must have 2 entries"),
        ("MIRROR_PAD", [ints([2, 0], [0, 0])], None, "can mirror 1 elements"),
        ("TILE", [ints(2**20, 2**20)], None, "the limit is"),
        ("BROADCAST_TO", [ints(4, 3)], None, "cannot broadcast"),
        ("REVERSE_SEQUENCE", [ints(1, 4)], schema.ReverseSequenceOptionsT(1, 0), r"in 0\.\.3, got 4"),
        ("SPACE_TO_BATCH_ND", [ints(2), ints([0, 0])], None, "does not divide"),
        ("BATCH_TO_SPACE_ND", [ints(2), ints([4, 4])], None, "after cropping"),
        ("CONCATENATION", [np.zeros((2, 2), np.float32)], None, "cannot join"),
        ("CONCATENATION", [None], None, "omitted"),
        ("PACK", [np.zeros((2, 3), np.int32)], None, "float32 throughout"),
        ("UNPACK", [], None, "does not unpack into 1"),
    ],
)
def test_bad_parameters_are_refused(name, parameters, options, message):
    with pytest.raises(NNLoopError, match=rf"operation 0 \({name}\).*{message}"):
        run(name, [Input(np.zeros((2, 3), np.float32)), *parameters], Output("float32"), options)


def test_padding_value_must_share_the_outputs_quantisation():
    x, output = Input(np.zeros(2, np.int8), Quantization(0.5)), Output("int8", Quantization(0.5))
    with pytest.raises(NNLoopError, match="scale and zero point"):
        run("PADV2", [x, ints([1, 1]), Constant(np.int8(3), Quantization(0.25))], output)


@pytest.mark.parametrize("mask", ["beginMask", "endMask", "shrinkAxisMask", "ellipsisMask", "newAxisMask"])
def test_strided_slice_ignores_mask_bits_past_its_entries(mask):
    """As TensorFlow does. LiteRT does too, but for a new axis, where it shifts the input's shape and loses data."""
    inputs = [Input(np.arange(24, dtype=np.float32).reshape(2, 3, 4)), np.int32([1]), np.int32([2]), np.int32([1])]
    stray, values = one_operator("STRIDED_SLICE", inputs, Output("float32"), schema.StridedSliceOptionsT(**{mask: 2}))
    clean, _ = one_operator("STRIDED_SLICE", inputs, Output("float32"), schema.StridedSliceOptionsT())
    assert_matches_litert(stray, values, oracle=clean if mask == "newAxisMask" else None)
