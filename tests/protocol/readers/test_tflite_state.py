"""Variables become explicit state, and give LiteRT's results from one step to the next."""

import numpy as np
import pytest

from nnloop.device.lowering import specialize
from nnloop.protocol import Model, NNLoopError
from support.control_flow import counting_loop, like, subgraph
from support.data import needs_data, zoo_expected, zoo_path
from support.litert import Graph, Input, Output, assert_close, schema, tflite_file
from support.sequences import assert_steps_match_litert, run_steps

X = np.array([1.5, -2, 3], np.float32)


def handle(graph, name="total"):
    return graph.apply("VAR_HANDLE", [], graph.tensor("resource"), schema.VarHandleOptionsT("", name))


def read(graph, variable):
    return graph.apply("READ_VARIABLE", [variable], Output("float32"))  # with no shape, LiteRT lets it vary


def update(graph, variable, x, how="ADD"):
    graph.apply("ASSIGN_VARIABLE", [variable, graph.apply(how, [read(graph, variable), x], like(X))], [])


def initialised(*inputs):
    """A main subgraph that calls subgraph 1 once, its inputs, and that subgraph."""
    main, *tensors = subgraph(*inputs)
    main.apply("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    setup = Graph()
    setup.apply("ASSIGN_VARIABLE", [handle(setup), setup.apply("MUL", [X, X], like(X))], [])
    setup.apply("ASSIGN_VARIABLE", [handle(setup, "weight"), X + 1], [])
    return main, *tensors, setup


def test_reads_see_the_latest_assignment_and_unassigned_variables_are_constants():
    main, x, setup = initialised(X)
    before = read(main, handle(main))
    update(main, handle(main), main.apply("MUL", [x, read(main, handle(main, "weight"))], like(X)))
    main.outputs = [before, read(main, handle(main))]
    content = tflite_file(main, setup)
    assert_steps_match_litert(content, [[X], [2 * X], [-X]])

    model = Model.from_tflite(content)
    assert {operation.index for operation in model.main.operations} == set(range(len(main.operators)))
    graph = specialize(model).main
    (state,) = graph.state
    np.testing.assert_array_equal(graph.tensors[state.initial].value, X * X)
    assert [operation.kind.name for operation in graph.operations[:2]] == ["MUL", "ADD"]


def test_a_variable_that_is_assigned_first_needs_no_initial_value():
    main, x = subgraph(X)
    main.apply("ASSIGN_VARIABLE", [handle(main), x], [])
    main.outputs = [read(main, handle(main))]
    assert_steps_match_litert(tflite_file(main), [[X], [2 * X]])


def test_a_variable_may_grow():
    main, x, setup = initialised(X)
    update(main, handle(main), x, "CONCATENATION")
    main.outputs = [read(main, handle(main))]
    assert assert_steps_match_litert(tflite_file(main, setup), [[X], [-X]])[-1][0].shape == (9,)


def test_a_branch_may_assign():
    main, flag, x, setup = initialised(np.array([True]), X)
    assigning, variable, value = subgraph(None, X)
    update(assigning, variable, value)
    assigning.outputs = [read(assigning, variable)]
    idle, _, value = subgraph(None, X)
    idle.outputs = [idle.apply("NEG", [value], like(X))]
    main.outputs = [main.apply("IF", [flag, handle(main), x], like(X), schema.IfOptionsT(2, 3))]
    main.outputs.append(read(main, handle(main)))
    steps = [[np.array([taken]), X] for taken in (True, False, True)]
    assert_steps_match_litert(tflite_file(main, setup, assigning, idle), steps)


@pytest.mark.parametrize("count", [np.int32(3), Input(np.int32(3))])
@pytest.mark.parametrize("passed", [False, True])
def test_a_loop_may_assign(passed, count):
    main, x, setup = initialised(X)

    def step(body, value, *variable):
        update(body, variable[0] if passed else handle(body), read(body, handle(body, "weight")))
        return [body.apply("NEG", [value], like(X)), *variable]

    results, called = counting_loop(main, count, [(x, X), (handle(main), None)][: 1 + passed], step, 2)
    main.outputs = [results[0], read(main, results[1] if passed else handle(main))]
    assert_steps_match_litert(tflite_file(main, setup, *called), [main.values] * 3)


def test_signatures_name_a_shared_variable_alike():
    adding, x, setup = initialised(X)
    update(adding, handle(adding), x)
    adding.outputs = [adding.apply("NEG", [x], like(X))]
    showing, _ = initialised()
    showing.outputs = [read(showing, handle(showing))]
    signatures = {"add": (0, {"x": x}, {"y": adding.outputs[0]}), "show": (2, {}, {"y": showing.outputs[0]})}
    content = tflite_file(adding, setup, showing, signatures=signatures)
    for name in signatures:
        main = Model.from_tflite(content, name).main
        assert [main.tensors[state.current].name for state in main.state] == [":total"]
    np.testing.assert_array_equal(next(run_steps(Model.from_tflite(content, "show"), [[]]))[0], X * X)


def test_a_handle_from_nowhere_is_refused():
    main, variable = subgraph(None)
    main.outputs = [read(main, variable)]
    with pytest.raises(NNLoopError, match=r"operation 0 \(READ_VARIABLE\).*comes from VAR_HANDLE"):
        Model.from_tflite(tflite_file(main))


def test_assigning_another_type_is_refused():
    main, x, setup = initialised(np.int32(1))
    main.apply("ASSIGN_VARIABLE", [handle(main), x], [])
    main.outputs = [read(main, handle(main))]
    with pytest.raises(NNLoopError, match=r"ASSIGN_VARIABLE.*expected float32, got int32"):
        Model.from_tflite(tflite_file(main, setup))


@needs_data
@pytest.mark.parametrize("name", ["dtln_noise_suppression", "okay_nabu", "trained_lstm"])
def test_real_sequences(name):
    inputs, outputs = zoo_expected(name, sequence=True)
    steps = run_steps(Model.from_tflite(zoo_path(name).read_bytes()), list(zip(*inputs, strict=True)))
    for actual, expected in zip(steps, zip(*outputs, strict=True), strict=True):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance=1e-4)


@needs_data
def test_a_converted_keras_lstm_becomes_a_flat_static_graph():
    inputs, outputs = zoo_expected("ocr_dr")
    model = Model.from_tflite(zoo_path("ocr_dr").read_bytes())
    main = specialize(model, inputs).main
    assert not any(operation.deferred or operation.kind.name == "WHILE" for operation in main.operations)
    assert all(main.tensors[index].is_static for operation in main.operations for index in operation.outputs)
    assert_close(next(run_steps(model, [inputs]))[0], outputs[0], tolerance=1e-4)
