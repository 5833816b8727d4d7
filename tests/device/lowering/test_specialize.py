import pickle

import numpy as np
import pytest
from attrs import evolve

from nnloop.device.lowering import InputSpec, evaluate, input_specs, keep_all_tensors, parameter_inputs, specialize
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.graph import UNKNOWN
from support.litert import Graph, Input, Output, assert_matches_litert, one_operator, schema, tflite_file

X = np.arange(6, dtype=np.float32).reshape(2, 3)
REAL, INDEX = Output("float32"), Output("int32")


def model_of(graph, *outputs):
    graph.outputs = list(outputs)
    return Model.from_tflite(tflite_file(graph))


def kinds(model):
    return [operation.kind.name for operation in model.main.operations]


def output_shape(model):
    return model.main.tensors[model.main.outputs[0]].shape


def test_open_dimensions_follow_the_input_and_shape_arithmetic_is_folded():
    graph = Graph()
    x = graph.add(Input(X, signature=(-1, 3)))
    flipped = graph.apply(
        "REVERSE_V2", [graph.apply("SHAPE", [x], INDEX, schema.ShapeOptionsT(2)), np.int32([0])], INDEX
    )
    model = model_of(graph, graph.apply("RESHAPE", [x, flipped], REAL))
    assert parameter_inputs(model) == frozenset()
    assert output_shape(specialize(model)) == (3, 2)
    specialised = specialize(model, [InputSpec((7, 3))])
    assert kinds(specialised) == ["RESHAPE"] and output_shape(specialised) == (3, 7)
    assert specialised.main.outputs == model.main.outputs
    with pytest.raises(NNLoopError, match=r"input 0 .* must be float32\[-1, 3\], but its shape is \[7, 4\]"):
        specialize(model, [InputSpec((7, 4))])
    with pytest.raises(NNLoopError, match="takes 1 inputs, not 2"):
        specialize(model, [X, X])


def test_a_default_shape_that_the_model_cannot_take_leaves_the_dimension_open():
    content, _ = one_operator("RESHAPE", [Input(X[:1], signature=(-1, 3)), np.int32([2, -1])], REAL)
    model = Model.from_tflite(content)
    assert kinds(specialize(model)) == ["RESHAPE"]
    assert evaluate(model, [np.zeros((4, 3), np.float32)])[0].shape == (2, 6)
    with pytest.raises(NNLoopError, match="RESHAPE"):
        specialize(model, [X[:1]])


def test_a_stale_shape_is_corrected_in_a_tflite_file_and_refused_elsewhere():
    model = Model.from_tflite(one_operator("NEG", [Input(X)], Output("float32", shape=(1, 3)))[0])
    assert output_shape(specialize(model)) == (2, 3)
    with pytest.raises(NNLoopError, match=r"operation 0 \(NEG\).*declared float32\[1, 3\], but its shape is \[2, 3\]"):
        specialize(evolve(model, format="nnapi"))


def test_only_parameters_are_part_of_the_key():
    graph = Graph()
    x, multiples = graph.add(Input(X)), graph.add(Input(np.int32([1, 2])))
    model = model_of(graph, graph.apply("TILE", [x, graph.apply("ADD", [multiples, multiples], INDEX)], REAL))
    parameters = parameter_inputs(model)
    assert parameters == {1}
    key = input_specs([X, np.int32([1, 2])], parameters)
    assert len({key, pickle.loads(pickle.dumps(key)), input_specs([X + 1, np.int32([1, 2])], parameters)}) == 1
    assert key != input_specs([X, np.int32([2, 1])], parameters)
    specialised = specialize(model, key)
    assert kinds(specialised) == ["TILE"] and output_shape(specialised) == (4, 12)
    assert specialize(model).main.operations[-1].deferred


def test_a_parameter_that_depends_on_data_is_left_to_run_time():
    graph = Graph()
    x, offset = graph.add(Input(X)), graph.add(Input(np.int32([1, 1])))
    best = graph.apply("ARG_MAX", [x, np.int32(1)], INDEX, schema.ArgMaxOptionsT(2))
    tiled = graph.apply("TILE", [x, graph.apply("ADD", [best, offset], INDEX)], Output("float32", shape=(2, 3)))
    model = model_of(graph, graph.apply("NEG", [tiled], Output("float32", shape=(2, 3))))
    assert parameter_inputs(model) == frozenset()
    assert output_shape(specialize(model, graph.values)) == (UNKNOWN, UNKNOWN)
    assert assert_matches_litert(tflite_file(graph), graph.values)[0].shape == (6, 9)


def test_float16_weights_are_folded_and_dead_work_is_dropped():
    graph = Graph()
    x, halves = graph.add(Input(np.ones(50_000, np.float32))), graph.add(np.ones(50_000, np.float16))
    graph.apply("NEG", [x], REAL)
    specialised = specialize(model_of(graph, graph.apply("ADD", [x, graph.apply("DEQUANTIZE", [halves], REAL)], REAL)))
    assert kinds(specialised) == ["ADD"]
    assert [tensor.dtype for tensor in specialised.main.tensors if tensor.is_constant] == [np.float32]


@pytest.mark.parametrize(("size", "left"), [(100, []), (10**8, ["FILL"])])
def test_only_a_small_fill_is_folded(size, left):
    graph = Graph()
    assert kinds(specialize(model_of(graph, graph.apply("FILL", [np.int32([size]), np.float32(1)], REAL)))) == left


@pytest.mark.parametrize(("sizes", "count", "what"), [([2**20, 2**20], 1, "tensor"), ([2**29], 3, "alive at once")])
def test_limits_are_enforced_before_anything_is_allocated(sizes, count, what):
    graph = Graph()
    model = model_of(graph, *(graph.apply("FILL", [np.int32(sizes), np.float32(1)], REAL) for _ in range(count)))
    with pytest.raises(NNLoopError, match=what) as caught:
        specialize(model)
    assert caught.value.status is ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT


def test_limits_hold_for_shapes_that_the_data_decides():
    graph = Graph()
    sizes = graph.apply("CAST", [Input(np.float32([2**20, 2**20]))], INDEX)
    with pytest.raises(NNLoopError, match=r"operation 1 \(FILL\)") as caught:
        evaluate(model_of(graph, graph.apply("FILL", [sizes, np.float32(1)], REAL)), graph.values)
    assert caught.value.status is ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT


@pytest.mark.parametrize("inputs", [[None, np.int32([6])], [X, None]])
def test_a_required_input_cannot_be_omitted(inputs):
    model = Model.from_tflite(one_operator("RESHAPE", [Input(X), Input(np.int32([6]))], REAL)[0])
    with pytest.raises(NNLoopError, match=r"operation 0 \(RESHAPE\).*required, but was omitted"):
        specialize(model, inputs)


def test_the_debug_form_shows_every_tensor():
    graph = Graph()
    negated = graph.apply("NEG", [Input(X)], REAL)
    model = model_of(graph, graph.apply("ADD", [negated, graph.apply("NEG", [X + 1], REAL)], REAL))
    np.testing.assert_array_equal(evaluate(keep_all_tensors(model), [X]), [-2 * X - 1, -X, -X - 1])
