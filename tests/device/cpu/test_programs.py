import itertools
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from attrs import evolve

from nnloop.device import CompileOptions, RunControl, Spans
from nnloop.device.cpu import CpuDevice, worth_compiling
from nnloop.device.cpu.program import Native
from nnloop.device.lowering import evaluate, specialize
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.operations.control import require_custom_operators
from support.control_flow import counting_loop, like, subgraph
from support.litert import Input, Output, one_operator, schema, tflite_file
from support.sequences import load

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DOUBLE = {"Double": lambda x, options: 2 * x}


def specialised(graph, *outputs, called=()):
    graph.outputs = list(outputs)
    return specialize(Model.from_tflite(tflite_file(graph, *called)))


def compiled(model):
    return CpuDevice().compile(model, CompileOptions(compile="always"))


@pytest.mark.parametrize("mode", ["never", "always"])
def test_outputs_are_fresh_writable_and_contiguous(mode):
    graph, x = subgraph(X)
    total = graph.apply("ADD", [x, x], like(X))
    views = [
        graph.apply("TRANSPOSE", [total, np.int32([1, 0])], like(X)),
        graph.apply("RESHAPE", [x, np.int32([6])], like(X)),
    ]
    executable = load(specialised(graph, total, total, x, graph.apply("NEG", [X], like(X)), *views), mode)
    runs = [executable.run([X], RunControl())[0] for _ in range(2)]
    for actual, expected in zip(runs[1], [2 * X, 2 * X, X, -X, 2 * X.T, X.ravel()], strict=True):
        np.testing.assert_array_equal(actual, expected)
        assert actual.flags.writeable and actual.flags.c_contiguous
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([X, *runs[0], *runs[1]], 2))


def test_a_wholly_native_program_is_the_native_executable_with_one_copy_of_its_weights():
    from nnloop.device.native import NativeExecutable

    graph, x, y = subgraph(X, X)
    first = graph.apply("ADD", [y, X + 1], like(X))
    program = pickle.loads(pickle.dumps(compiled(specialised(graph, graph.apply("MUL", [first, x], like(X)), first))))
    assert not any(tensor.is_constant for tensor in program.graph.tensors)
    executable = CpuDevice().load(program, {})
    assert type(executable) is NativeExecutable
    np.testing.assert_array_equal(executable.run([X, -X], RunControl())[0], [X, np.ones_like(X)])


def test_operations_are_ordered_for_the_fewest_native_runs():
    graph, x = subgraph(X)
    total = x
    for _ in range(3):
        total = graph.apply("ADD", [total, graph.apply("Double", [x], like(X))], like(X))
    program = compiled(specialised(graph, total))
    assert [isinstance(segment, Native) for segment in program.segments] == [False, False, False, True]
    executable = CpuDevice().load(pickle.loads(pickle.dumps(program)), DOUBLE)
    np.testing.assert_array_equal(executable.run([X], RunControl())[0], [7 * X])


def test_the_body_of_a_loop_is_compiled():
    graph, x, count = subgraph(X, np.int32(0))
    results, called = counting_loop(graph, count, [(x, X)], lambda body, y: [body.apply("ADD", [y, y], like(X))])
    (loop,) = compiled(specialised(graph, *results, called=called)).segments
    assert any(isinstance(segment, Native) for segment in loop.bodies[1].segments)


@pytest.mark.parametrize(
    ("model_format", "size", "expected"), [("tflite", 4, True), ("nnapi", 4, False), ("nnapi", 10**6, True)]
)
def test_auto_compiles_what_can_win_it_back(model_format, size, expected):
    model = specialize(Model.from_tflite(one_operator("NEG", [Input(np.zeros(size, "float32"))], Output("float32"))[0]))
    assert worth_compiling(evolve(model, format=model_format), CompileOptions()) is expected


def test_the_reference_tier_does_not_load_llvm():
    code = "import sys, nnloop.device.cpu, nnloop.device.lowering; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def chain(*names):
    graph, x = subgraph(X)
    for name in names:
        x = graph.apply(name, [x], like(X), name.encode() if name != "NEG" else None)
    return specialised(graph, x)


def test_spans_name_each_operation_in_order():
    control = RunControl()
    control.spans = Spans()
    _, nanoseconds = load(chain("NEG", "Double", "NEG"), custom=DOUBLE).run([X], control)
    assert [span.operations for span in control.spans] == [(0,), (1,), (2,)]
    times = [time for span in control.spans for time in span[1:]]
    assert times == sorted(times) and nanoseconds >= times[-1] - times[0] > 0


def test_a_run_stops_at_the_operation_after_it_is_cancelled():
    control, calls = RunControl(), []

    def cancel(x, options):
        control.cancelled.value = 1
        calls.append(options)
        return x

    with pytest.raises(NNLoopError) as caught:
        load(chain("Cancel", "Cancel"), custom={"Cancel": cancel}).run([X], control)
    assert caught.value.status is ErrorStatus.CANCELLED and calls == [b"Cancel"]


def test_dead_tensors_are_freed():
    seen, alive = [], []

    def watch(x, options):
        alive.append(sum(reference() is not None for reference in seen))
        seen.append(weakref.ref(x.base))
        return x

    load(chain("NEG", *["Watch"] * 4), custom={"Watch": watch}).run([X], RunControl())
    assert alive == [0, 0, 0, 0]


def scribble(x, options):
    x[...] = 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, options: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda x: x, "raised TypeError.*options"),
        (scribble, "raised ValueError.*read-only"),
        (lambda x, options: None, "must return a numpy array as output 0, not NoneType"),
        (lambda x, options: (x, x), "must return 1 arrays, not 2"),
        (lambda x, options: x.astype(float), r"must return float32\[2, 3\] as output 0, not float64\[2, 3\]"),
        (lambda x, options: x.T, r"must return float32\[2, 3\] as output 0, not float32\[3, 2\]"),
    ],
)
def test_a_faulty_custom_function_gives_a_clear_error(function, message):
    with pytest.raises(NNLoopError, match=rf"operation 1 \(Mine\): custom operator 'Mine' {message}"):
        load(chain("NEG", "Mine"), custom={"Mine": function}).run([X], RunControl())


def test_a_custom_operator_may_decide_its_shapes_and_is_never_folded():
    graph, _ = subgraph(X)
    first, second = graph.apply("Split", [X, None], [Output("float32"), Output("int32")])
    graph.outputs = [graph.apply("NEG", [first], Output("float32")), second]
    custom = {"Split": lambda x, omitted, options: (x[1:], np.int32(omitted is None))}
    negated, flag = evaluate(Model.from_tflite(tflite_file(graph)), [X], custom=custom)
    np.testing.assert_array_equal(negated, -X[1:])
    assert flag == 1


def test_unregistered_custom_operators_are_all_listed():
    branch, x = subgraph(X)
    branch.outputs = [branch.apply("Inner", [x], like(X))]
    main, x, flag = subgraph(X, np.array([True]))
    for name in ("First", "Double", "First"):
        x = main.apply(name, [x], like(X))
    main.outputs = [main.apply("IF", [flag, x], like(X), schema.IfOptionsT(1, 1))]
    model = Model.from_tflite(tflite_file(main, branch))
    with pytest.raises(NNLoopError) as caught:
        require_custom_operators(model, DOUBLE)
    assert "First (operation 0), First (operation 2), Inner (operation 0 of subgraph 1)" in caught.value.message
    with pytest.raises(NNLoopError, match="no function is registered for the custom operator 'First'"):
        evaluate(model, main.values, custom=DOUBLE)
