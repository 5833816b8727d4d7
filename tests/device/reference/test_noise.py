"""Random tensors: LiteRT's numbers when seeded, and fresh ones when not."""

import numpy as np
import pytest

from nnloop.device.lowering import evaluate, specialize
from nnloop.protocol import Model
from support.elementwise import compare
from support.litert import Input, Output, one_operator, schema

NAMES = ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seeds", [(1, 0), (0, 7), (87654321, 1234)])
def test_seeded(name, seeds):
    for shape in (np.int32([4, 50]), Input(np.int32([2, 3]))):
        compare(name, [shape], Output("float32"), schema.RandomOptionsT(*seeds))


@pytest.mark.parametrize(("name", "mean", "deviation"), [(NAMES[0], 0.5, 12**-0.5), (NAMES[1], 0, 1)])
def test_unseeded_runs_differ_even_once_specialised(name, mean, deviation):
    content, _ = one_operator(name, [np.int32([100_001])], Output("float32"), schema.RandomOptionsT())
    model = specialize(Model.from_tflite(content))
    (first,), (second,) = evaluate(model, []), evaluate(model, [])
    assert np.mean(first == second) < 0.01
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.03)
