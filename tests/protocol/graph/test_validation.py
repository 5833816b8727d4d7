"""The rules for a model that was made in Python."""

import numpy as np
import pytest
from attrs import evolve

from nnloop.protocol import NNLoopError, Quantization
from nnloop.protocol.graph import OMITTED, Model, Operation, Signature, State, Subgraph, Tensor
from nnloop.protocol.graph.validation import MAX_NESTING, validate
from nnloop.protocol.operations.control import If
from nnloop.protocol.operations.movement import Reshape

FLOATS = Tensor(np.float32, (4,))
RESHAPE = Operation(Reshape([4]), (0,), (1,))
GRAPH = Subgraph((FLOATS,) * 3, (RESHAPE,), (0,), (1,))


def with_operation(**changes):
    return evolve(GRAPH, operations=(evolve(RESHAPE, **changes),))


def with_tensor(*fields):
    return evolve(GRAPH, tensors=(FLOATS, FLOATS, Tensor(*fields)))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (with_operation(inputs=(3,)), "names tensor 3, but there are 3"),
        (with_operation(outputs=(OMITTED,)), "names tensor -1"),
        (with_operation(inputs=(2,)), "reads tensor 2 before"),
        (with_operation(deferred={"shape": (2,)}), "reads tensor 2 before"),
        (with_operation(deferred={"colour": (0,)}), "not one of its attributes"),
        (with_operation(outputs=(0,)), "already has a value"),
        (with_operation(inputs=()), "at least 1 inputs"),
        (with_operation(inputs=(0, 0)), "at most 1 inputs"),
        (with_operation(inputs=(OMITTED,)), "was omitted"),
        (with_operation(outputs=(1, 2)), "expected 1 outputs, got 2"),
        (evolve(GRAPH, operations=(RESHAPE, RESHAPE)), "already has a value"),
        (evolve(GRAPH, tensors=(FLOATS, Tensor(np.int32, (4,)))), r"operation 0 \(RESHAPE\): expected float32"),
        (evolve(GRAPH, inputs=(0, 0)), "twice"),
        (evolve(GRAPH, outputs=(2,)), "never written"),
        (evolve(GRAPH, state=(State(2, 1, 7),)), "names tensor 7"),
        (with_tensor(np.float32, (-2,)), "negative dimension"),
        (with_tensor(np.float32, (2**20, 0, 2**20)), "the limit is"),
        (with_tensor(np.float32, (4,), None, np.zeros(4)), "but holds float64"),
        (with_tensor(np.int8, (4,), Quantization(-1)), "positive and finite"),
        (with_tensor(np.int8, (4,), Quantization(1, 128)), "must fit int8"),
        (with_tensor(np.int8, (4,), Quantization([1, 2])), "expected one scale"),
        (with_tensor(np.int8, (4,), Quantization([1, 2], 0, 0)), "expected 4 scales"),
        (with_tensor(np.int8, (4,), Quantization([1] * 4, 0, 1)), "along axis 1"),
        (with_tensor(np.int8, (4,), Quantization([1] * 4, [0, 0], 0)), "2 zero points"),
    ],
)
def test_bad_subgraphs(graph, message):
    with pytest.raises(NNLoopError, match=message):
        validate(Model((graph,)))


def calling(callee):
    tensors = (Tensor(np.bool_, (1,)), FLOATS)
    return Subgraph(tensors, (Operation(If(callee, callee), (0, 0), (1,)),), (0,), (1,))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model(()), "has 0 subgraphs"),
        (Model((GRAPH,), signatures={"main": Signature(0, {"x": 9}, {})}), "signature 'main' names tensor 9"),
        (Model((calling(1),)), "calls subgraph 1"),
        (Model((calling(1), calling(2), calling(1))), "cycle"),
        (Model((*map(calling, range(1, MAX_NESTING + 2)), GRAPH)), "nesting of subgraphs"),
    ],
)
def test_bad_models(model, message):
    with pytest.raises(NNLoopError, match=message):
        validate(model)


def test_a_sound_model_comes_back():
    model = Model((*map(calling, range(1, MAX_NESTING + 1)), GRAPH))
    assert validate(model) is model
