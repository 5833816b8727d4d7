import contextlib
import random

import attrs
import msgpack
import numpy as np
import pytest

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model, NNLoopError
from nnloop.protocol.graph import Operation, Subgraph
from nnloop.protocol.graph.validation import validate
from nnloop.protocol.wire import decode_graph, encode_graph
from nnloop.protocol.wire.graphs import known_kinds
from support.data import needs_data, zoo_expected, zoo_path
from support.serving import scaled_sum


def over_the_wire(model):
    return msgpack.unpackb(msgpack.packb(encode_graph(model)))


def test_a_built_model_computes_the_same():
    model, x = scaled_sum(), np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(evaluate(decode_graph(over_the_wire(model)), [x])[0], evaluate(model, [x])[0])


def test_every_kind_has_an_encoding():
    kinds = [kind() for kind in known_kinds().values()]
    model = Model((Subgraph((), tuple(Operation(kind, (), ()) for kind in kinds), (), ()),))
    decoded = [operation.kind for operation in decode_graph(over_the_wire(model)).main.operations]
    assert len(decoded) > 100
    assert [*map(attrs.asdict, decoded)] == [*map(attrs.asdict, kinds)]


@needs_data
@pytest.mark.parametrize("name", ["kws_ref_model", "trained_lstm", "okay_nabu", "face_detection_short_range"])
def test_a_real_model_computes_the_same(name):
    model, inputs = Model.from_tflite(zoo_path(name).read_bytes()), zoo_expected(name)[0]
    copy = validate(decode_graph(over_the_wire(model)))
    for actual, expected in zip(evaluate(copy, inputs), evaluate(model, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_only_known_kinds_are_built():
    encoded = over_the_wire(scaled_sum())
    encoded["subgraphs"][0]["operations"][0]["kind"][0] = "os.system"
    with pytest.raises(NNLoopError, match=r"operations\[0\].kind is not one of"):
        decode_graph(encoded)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else list(value) if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_graph_is_refused_or_runs(seed):
    rng = random.Random(seed)
    for _ in range(150):
        encoded = over_the_wire(scaled_sum())
        container, key = rng.choice(list(places(encoded)))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice([None, True, -2, 0, 1, 2**63, 0.5, "x", b"x", [], [1], [[]], {}, {"x": [1]}])
        with contextlib.suppress(NNLoopError):
            evaluate(validate(decode_graph(encoded)), [np.ones(8, np.float32)])
