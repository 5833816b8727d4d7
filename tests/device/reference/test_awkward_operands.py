"""Whatever an element-wise kind or a reduction accepts, its reference computes, with the promised type and shape."""

import attrs
import numpy as np
import pytest

from nnloop.device.reference import compute
from nnloop.protocol import NNLoopError, Quantization
from nnloop.protocol.graph import KINDS, Node, Operation, Tensor
from nnloop.protocol.operations import binary, normalization, reduction, signal, unary
from support.elementwise import ALL_TYPES
from support.litert import random_array

FAMILIES = {module.__name__ for module in (binary, normalization, reduction, signal, unary)}
SHAPES = [(), (0,), (1,), (3,), (2, 0), (0, 3), (2, 3), (1, 2, 0, 3), (1, 2, 2, 3)]
SCALES = [1e-44, 1e-20, 2**-15, 1 / 256, 1 / 128, 1 / 16, 1.0, 1e9, 3e38]
ATTRIBUTES = {
    "axis": [-1, 0, 1, 7],
    "axes": [(), (0,), (-1, 0), (9,)],
    "lengths": [(2, 4), (1, 1), (0, 2), (3,)],
    "activation": [0, 1, 2, 3, 4],
    "radius": [-1, 0, 2**40],
    "bits": [0, 2, 8, 99],
}


def random_kind(rng, cls):
    def value(field):
        if field.name in ATTRIBUTES:
            return ATTRIBUTES[field.name][rng.integers(len(ATTRIBUTES[field.name]))]
        return rng.random() < 0.5 if field.type is bool else rng.choice([1.0, 1.0, -1.0, 0.0, 1e38, np.inf, np.nan])

    return cls(**{field.name: value(field) for field in attrs.fields(cls)})


def random_tensor(rng, dtype, shape):
    if dtype not in ("uint8", "int8", "int16", "int32") or rng.random() < 0.2:
        return Tensor(dtype, shape)
    zero_point = rng.choice([0, 0, 127, 128, -128, 255])
    return Tensor(dtype, shape, Quantization(rng.choice(SCALES), zero_point))


@pytest.mark.parametrize("cls", [cls for cls in KINDS.values() if cls.__module__ in FAMILIES], ids=lambda cls: cls.name)
def test_accepted_operands_are_computed(cls):
    rng, computed = np.random.default_rng(5), 0
    for _ in range(300):
        dtype, shape = rng.choice(cls.types + cls.scaled_types), SHAPES[rng.integers(len(SHAPES))]
        inputs = [random_tensor(rng, dtype, shape[rng.integers(2) :]) for _ in range(cls.required_inputs)]
        if issubclass(cls, binary.SelectV2):
            inputs[0] = Tensor(bool, inputs[0].shape)
        output_type = rng.choice(ALL_TYPES if rng.random() < 0.1 else cls.output_types or [dtype])
        kind = random_kind(rng, cls)
        node = Node(kind, tuple(inputs), (random_tensor(rng, output_type, ()),), Operation(kind, (), ()))
        values = [random_array(rng, "int16", tensor.shape).astype(tensor.dtype) for tensor in inputs]
        try:
            kind.check(node)
            (expected,) = kind.shapes(node)
            (result,) = compute(attrs.evolve(node, outputs=(attrs.evolve(node.output, shape=expected),)), values)
        except NNLoopError:
            continue
        assert (result.dtype, result.shape) == (node.output.dtype, expected), node
        computed += 1
    assert computed >= 5
