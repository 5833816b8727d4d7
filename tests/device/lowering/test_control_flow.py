import threading

import numpy as np
import pytest

from nnloop.device import RunControl, Spans
from nnloop.device.lowering import evaluate, specialize, specializer
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.operations.control import is_inlined
from support.control_flow import binary_branch, counting_loop, like, subgraph
from support.litert import Graph, Input, Output, Quantization, assert_matches_litert, schema, tflite_file

X = np.array([[1.5, -2, 3]], np.float32)


def kinds(content, inputs=None):
    return [operation.kind.name for operation in specialize(Model.from_tflite(content), inputs).main.operations]


def branching(condition):
    main, x = subgraph(X)
    main.outputs = [main.apply("IF", [condition, x, X + 1], like(X), schema.IfOptionsT(1, 2))]
    return tflite_file(main, binary_branch("ADD", X), binary_branch("MUL", X)), main.values


def looping(limit, step=lambda body, x: [body.apply("MUL", [x, X], like(X))]):
    main, x = subgraph(X)
    main.outputs, called = counting_loop(main, limit, [(x, X)], step)
    return tflite_file(main, *called), main.values


@pytest.mark.parametrize("condition", [False, True])
def test_a_branch_on_an_input_is_taken_at_run_time(condition):
    content, inputs = branching(Input(np.array([condition])))
    assert_matches_litert(content, inputs)
    assert kinds(content, inputs) == ["IF"]


@pytest.mark.parametrize(("condition", "taken"), [(False, "MUL"), (True, "ADD")])
def test_a_branch_on_a_constant_is_inlined(condition, taken):
    content, inputs = branching(np.array([condition]))
    assert_matches_litert(content, inputs)
    assert kinds(content) == [taken]


@pytest.mark.parametrize("condition", [False, True])
def test_branches_may_differ_in_shape(condition):
    main, x, flag = subgraph(X, np.array([condition]))
    chosen = main.apply("IF", [flag, x, x], like(X), schema.IfOptionsT(1, 2))
    main.outputs = [main.apply("NEG", [chosen], like(X))]
    content = tflite_file(main, binary_branch("ADD", X), binary_branch("CONCATENATION", X))
    assert assert_matches_litert(content, main.values)[0].shape == (1 if condition else 2, 3)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_with_a_constant_count_is_unrolled(count):
    content, inputs = looping(np.int32(count))
    assert_matches_litert(content, inputs)
    model = Model.from_tflite(content)
    main = specialize(model).main
    assert [operation.kind.name for operation in main.operations] == (["MUL"] * count or ["IDENTITY"])
    assert all(is_inlined(op) and (op.index, op.type) == (0, "WHILE") for op in main.operations)
    assert main.operations[-1].outputs == main.outputs == model.main.outputs


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_with_its_count_as_an_input_stays_a_static_loop(count):
    content, inputs = looping(Input(np.int32(count)))
    assert_matches_litert(content, inputs)
    specialised = specialize(Model.from_tflite(content), inputs)
    (loop,) = specialised.main.operations
    assert not is_inlined(loop)
    for graph in (specialised.subgraphs[index] for index in loop.kind.subgraphs):
        assert all(graph.tensors[index].is_static for index in graph.outputs)


def set_row_by_slices(body, rows, row, at):
    def vector(first, second):
        return body.apply("PACK", [first, np.int32(second)], Output("int32"), schema.PackOptionsT(2))

    following = body.apply("ADD", [at, np.int32(1)], Output("int32"))
    before = body.apply("SLICE", [rows, np.int32([0, 0]), vector(at, -1)], Output("float32"))
    after = body.apply("SLICE", [rows, vector(following, 0), np.int32([-1, -1])], Output("float32"))
    return body.apply("CAST", [body.apply("CONCATENATION", [before, row, after], like(X))], like(X))


def set_row_by_update(body, rows, row, at):
    corner = body.apply("PACK", [at, np.int32(0)], Output("int32"), schema.PackOptionsT(2))
    return body.apply("DYNAMIC_UPDATE_SLICE", [rows, row, corner], like(X))


@pytest.mark.parametrize("count", [3, 5])
@pytest.mark.parametrize("set_row", [set_row_by_slices, set_row_by_update])
def test_the_list_that_an_unrolled_loop_fills_is_gathered_once(set_row, count):
    def step(body, x, rows):
        row = body.apply("MUL", [x, X], like(X))
        return [row, set_row(body, rows, row, body.inputs[0])]

    start = np.arange(15, dtype=np.float32).reshape(5, 3)
    main, x, rows = subgraph(X, start)
    results, called = counting_loop(main, np.int32(count), [(x, X), (rows, start)], step)
    main.outputs = results[1:]
    content = tflite_file(main, *called)
    assert_matches_litert(content, main.values)
    if count == len(start):
        assert kinds(content) == ["MUL"] * 5 + ["CONCATENATION"]


def test_a_loop_too_long_to_unroll_stays(monkeypatch):
    monkeypatch.setattr(specializer, "MAX_UNROLLED_OPERATIONS", 20)
    content, inputs = looping(np.int32(30))
    assert kinds(content) == ["WHILE"]
    assert_matches_litert(content, inputs)


@pytest.mark.parametrize("count", [np.int32(3), Input(np.int32(3))])
def test_shapes_may_grow_between_iterations(count):
    content, inputs = looping(count, lambda body, x: [body.apply("CONCATENATION", [x, x], like(X))])
    assert assert_matches_litert(content, inputs)[0].shape == (8, 3)


@pytest.mark.parametrize("outer", [np.int32(2), Input(np.int32(2))])
def test_loops_nest(outer):
    inner_graphs = []

    def inner(body, x):
        results, called = counting_loop(body, np.int32(3), [(x, X)], lambda g, y: [g.apply("ADD", [y, X], like(X))], 3)
        inner_graphs.extend(called)
        return results

    main, x = subgraph(X)
    main.outputs, called = counting_loop(main, outer, [(x, X)], inner)
    (total,) = assert_matches_litert(tflite_file(main, *called, *inner_graphs), main.values)
    np.testing.assert_array_equal(total, 7 * X)


def test_an_endless_loop_misses_its_deadline():
    content, inputs = looping(Input(np.int32(2**31 - 1)))
    with pytest.raises(NNLoopError, match=r"operation 0 \(WHILE\).*timeout of 0.01 s") as caught:
        evaluate(Model.from_tflite(content), inputs, control=RunControl(loop_timeout=0.01))
    assert caught.value.status is ErrorStatus.MISSED_DEADLINE_TRANSIENT


def test_a_loop_can_be_cancelled_from_another_thread():
    content, inputs = looping(Input(np.int32(2**31 - 1)))
    control = RunControl(loop_timeout=15)
    threading.Timer(0.05, setattr, (control.cancelled, "value", 1)).start()
    with pytest.raises(NNLoopError) as caught:
        evaluate(Model.from_tflite(content), inputs, control=control)
    assert caught.value.status is ErrorStatus.CANCELLED


def test_a_loop_is_one_span():
    content, inputs = looping(Input(np.int32(3)))
    control = RunControl()
    control.spans = Spans()
    evaluate(Model.from_tflite(content), inputs, control=control)
    assert [span.operations for span in control.spans] == [(0,)]


def composite(graph, inputs, index, output=None):
    options = schema.StableHLOCompositeOptionsT("test.composite", index, [0])
    return graph.apply("STABLEHLO_COMPOSITE", inputs, output or like(X), options)


def test_a_composite_is_its_decomposition():
    main, x = subgraph(X)
    main.outputs = [composite(main, [composite(main, [x, x], 1), x], 1)]
    content = tflite_file(main, binary_branch("MUL", X))
    assert_matches_litert(content, main.values)
    assert kinds(content) == ["MUL", "MUL"]


def test_a_subgraph_reads_its_arguments_with_its_own_quantisation():
    stored = np.array([-100, 3, 90], np.int8)
    main, inner = Graph(), Graph()
    main.outputs = [composite(main, [Input(stored, Quantization(1.0))], 1, Output("float32", shape=(3,)))]
    inner.outputs = [inner.apply("DEQUANTIZE", [Input(stored, Quantization(0.5, 2))], Output("float32", shape=(3,)))]
    assert_matches_litert(tflite_file(main, inner), main.values)


def test_calls_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(specializer, "MAX_VISITS", 1000)
    graphs = []
    for index in range(30):
        graph, a, b = subgraph(X, X)
        graph.outputs = [composite(graph, [composite(graph, [a, b], index + 1), b], index + 1)]
        graphs.append(graph)
    with pytest.raises(NNLoopError, match="number of operations") as caught:
        kinds(tflite_file(*graphs, binary_branch("ADD", X)))
    assert caught.value.status is ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([X], "expected 2 arguments, got 1"), ([X, np.int32(1)], r"is float32\[1, 3\], but is given int32\[\]")],
)
def test_arguments_must_fit_the_subgraph(arguments, message):
    main, flag = subgraph(np.array([True]))
    main.outputs = [main.apply("IF", [flag, *arguments], like(X), schema.IfOptionsT(1, 1))]
    with pytest.raises(NNLoopError, match=rf"operation 0 \(IF\).*{message}"):
        kinds(tflite_file(main, binary_branch("ADD", X)))
