"""Whole native programs: what the passes make of them, and how they run."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnloop.device import CompileOptions, RunControl, Spans
from nnloop.device.compiler import compile_graph
from nnloop.device.lowering import evaluate, specialize
from nnloop.device.native import NativeExecutable, host_isas
from nnloop.device.native.sharing import Sharing
from nnloop.protocol import ModelBuilder, NNLoopError, Quantization
from nnloop.protocol.graph import Activation
from nnloop.protocol.operations import binary, convolution, lookup, movement, reduction, unary
from nnloop.protocol.operations.window import Padding
from support.networks import Network

ALWAYS = CompileOptions("always")


def compiled(network, *outputs):
    return compile_graph(specialize(network.builder.build(*outputs)).main, None)


def pointwise(network, x, channels):
    return network.weighted(convolution.Conv2D(activation=Activation.RELU6), x, (channels, 1, 1, network.shape(x)[3]))


def inverted_residual(network, x, wide, stride=1):
    kind = convolution.DepthwiseConv2D(padding=Padding.SAME, stride=(stride, stride))
    y = pointwise(network, network.weighted(kind, pointwise(network, x, wide), (1, 3, 3, wide)), network.shape(x)[3])
    return network.apply(binary.Add(), x, y) if stride == 1 else y


@pytest.mark.parametrize("form", ["uint8", "float32"])
def test_padding_residual_and_activation_fuse_into_the_convolution(form):
    network = Network(0, form)
    x = network.input((1, 9, 9, 16))
    padded = network.builder.apply(movement.Pad([(0, 0), (1, 1), (1, 1), (0, 0)]), x)
    y = network.weighted(convolution.DepthwiseConv2D(), padded, (1, 3, 3, 16))
    y = network.apply(unary.LeakyRelu(), network.apply(binary.Add(), x, y))
    assert [call.operations for call in compiled(network, y).calls] == [(0, 1, 2, 3)]
    network.check([y])


def test_transposes_concatenation_and_slices_cost_no_call():
    network = Network(0, "float32")
    x, apply = network.input((1, 6, 7, 16)), network.builder.apply
    planar = [apply(movement.Transpose((0, 3, 1, 2)), pointwise(network, x, 16)) for _ in range(2)]
    gated = [apply(binary.Mul(), each, apply(unary.Logistic(), each)) for each in planar]
    joined = apply(movement.Transpose((0, 2, 3, 1)), apply(movement.Concatenation(1), *gated))
    y = pointwise(network, apply(movement.Slice((0, 0, 0, 8), (1, 6, 7, 16)), pointwise(network, joined, 32)), 16)
    assert len(compiled(network, y).calls) == 4
    network.check([y])


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("form", "shape", "stride"),
    [
        ("int8", (1, 201, 190, 16), 1),
        ("uint8", (2, 130, 141, 8), 2),
        ("float32", (1, 101, 90, 8), 2),
        ("int8", (270, 12, 12, 8), 1),
    ],
)
def test_wide_tensors_are_made_in_bands(form, shape, stride, threads):
    network = Network(threads, form)
    y = inverted_residual(network, network.input(shape), 144, stride)
    assert compiled(network, y).arena_bytes < np.prod(shape[:3]) * 144 * network.dtype.itemsize
    network.check([y], threads=threads)


def test_the_arena_is_reused_and_equal_layers_share_code():
    network = Network(0, "float32")
    y = network.input((1, 16, 16, 32))
    for _ in range(30):
        y = pointwise(network, y, 32)
    program = compiled(network, y)
    assert program.arena_bytes < 2.1 * 16 * 16 * 32 * 4
    assert len({call.kernel for call in program.calls}) == 1


def test_concurrent_runs_of_a_pickled_program_each_get_their_own_answer():
    network = Network(0, "uint8")
    y = inverted_residual(network, network.input((1, 40, 40, 16)), 96)
    executable = NativeExecutable(pickle.loads(pickle.dumps(compiled(network, y))))
    inputs = [network.values((1, 40, 40, 16)) for _ in range(4)]
    expected = [evaluate(network.builder.build(y), [x])[0] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: executable.run([inputs[n % 4]], RunControl(1 + n % 3))[0][0], range(200)))
    assert all((result == expected[n % 4]).all() for n, result in enumerate(results))


def test_idle_helpers_sleep():
    network = Network(0, "uint8")
    y = inverted_residual(network, network.input((1, 40, 40, 16)), 96)
    NativeExecutable(compiled(network, y)).run(network.inputs, RunControl(4))
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_layer_spans_add_up_and_a_cancelled_run_stops():
    network = Network(0, "uint8")
    executable = NativeExecutable(compiled(network, inverted_residual(network, network.input((1, 9, 9, 8)), 48)))
    control = RunControl()
    control.spans = Spans()
    before = time.monotonic_ns()
    _, device_ns = executable.run(network.inputs, control)
    assert [span.operations for span in control.spans] == [(0,), (1,), (2, 3)]
    assert before <= control.spans[0].start_ns <= control.spans[-1].end_ns <= time.monotonic_ns()
    assert 0 < sum(span.end_ns - span.start_ns for span in control.spans) <= device_ns

    control.cancelled.value = 1
    with pytest.raises(NNLoopError, match="CANCELLED"):
        executable.run(network.inputs, control)


@pytest.mark.parametrize("index", [-1, 5, 2**31 - 1])
def test_an_index_from_data_is_checked(index):
    builder = ModelBuilder()
    table, indexes = builder.input("float32", (5, 3)), builder.input("int32", (2,))
    model = builder.build(builder.apply(lookup.Gather(), table, indexes))
    with pytest.raises(NNLoopError, match=r"INVALID_ARGUMENT: operation 0 \(GATHER\): an index is outside"):
        evaluate(model, [np.zeros((5, 3), np.float32), np.array([1, index], np.int32)], ALWAYS)


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize("shape", [(3, 70), (70, 3), (5, 21, 4), (2, 9, 33)])
def test_arg_max_takes_the_first_of_equals(shape, isa):
    x = np.random.default_rng(0).integers(-3, 3, shape).astype(np.int8)
    builder = ModelBuilder()
    source = builder.input(x.dtype, shape)
    model = builder.build(
        *(builder.apply(kind(1), source, dtype="int64") for kind in (reduction.ArgMax, reduction.ArgMin))
    )
    greatest, least = evaluate(model, [x], CompileOptions("always", isa))
    assert (greatest == x.argmax(1)).all() and (least == x.argmin(1)).all()


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize(
    "kind", [unary.Exp(), unary.Log(), unary.Logistic(), unary.Tanh(), unary.Elu(), unary.Gelu()], ids=repr
)
def test_elementary_functions_are_accurate_over_the_whole_range(kind, isa):
    magnitudes = np.concatenate([np.logspace(-44, 38, 2000), np.linspace(0, 110, 5000), [np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    builder = ModelBuilder()
    model = builder.build(builder.apply(kind, builder.input(x.dtype, x.shape)))
    if isinstance(kind, unary.Gelu):
        x[x == -np.inf] = 0  # minus infinity times zero has no value to agree on
    (actual,), (expected,) = evaluate(model, [x], CompileOptions("always", isa)), evaluate(model, [x])
    np.testing.assert_allclose(actual, expected, rtol=6e-7, atol=3e-7 if isinstance(kind, unary.Gelu) else 1e-37)


def test_an_instruction_set_that_the_host_lacks_is_refused():
    network = Network(0, "uint8")
    model = network.builder.build(pointwise(network, network.input((1, 2, 2, 3)), 4))
    missing = "avx2" if "neon-dot" in host_isas() else "neon-dot"
    with pytest.raises(NNLoopError, match=f"portable, not '{missing}'"):
        evaluate(model, network.inputs, CompileOptions("always", missing))


def test_a_scale_on_an_int32_tensor_does_not_move_its_activation():
    builder, x = ModelBuilder(), np.arange(-9, 9, dtype=np.int32)
    source = builder.input(x.dtype, x.shape, Quantization(0.5, 2))
    model = builder.build(builder.apply(binary.Add(Activation.RELU6), source, source))
    assert (evaluate(model, [x], ALWAYS)[0] == np.clip(2 * x, 0, 6)).all()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_runs_side_by_side_each_get_their_own_answer_or_error(threads):
    builder = ModelBuilder()
    table = builder.constant(np.arange(50, dtype=np.float32))
    model = builder.build(builder.apply(lookup.Gather(), table, builder.input("int32", (1,))))
    executable = NativeExecutable(compile_graph(specialize(model).main, None))
    outcomes = executable.run_each([[np.array([index], np.int32)] for index in range(45, 52)], RunControl(threads))
    assert [outputs[0].item() for outputs, _ in outcomes[:5]] == [45, 46, 47, 48, 49]
    assert all("an index is outside" in error.message for error in outcomes[5:])


def test_large_results_are_written_in_place_and_still_belong_to_the_caller():
    network = Network(0, "float32")
    x = network.input((1, 64, 64, 4))
    read, small = pointwise(network, x, 32), pointwise(network, x, 2)
    joined = network.builder.apply(movement.Concatenation(3), pointwise(network, read, 16), pointwise(network, x, 16))
    outputs = [read, joined, small, pointwise(network, x, 20)]
    program = compiled(network, *outputs)
    assert [bool(port.operands) for port in program.results] == [False, True, False, True]
    network.check(outputs, threads=2)

    executable = NativeExecutable(program)
    first, _ = executable.run(network.inputs, RunControl())
    kept = [array.copy() for array in first]
    executable.run([-network.inputs[0]], RunControl())
    assert all((a == b).all() for a, b in zip(first, kept, strict=True))


@pytest.mark.parametrize(
    ("alone_us", "shared_us", "share_of_runs"), [(100, 60, 0.99), (100, 150, 0.02), (900, 1500, 1)]
)
def test_a_short_program_stops_sharing_while_that_is_slower(alone_us, shared_us, share_of_runs):
    sharing, shared = Sharing(), 0
    for _ in range(1000):
        if sharing.runs_alone:
            sharing.ran_alone(1000 * alone_us)
        else:
            sharing.ran_shared(1000 * shared_us)
            shared += 1
    assert shared / 1000 == pytest.approx(share_of_runs, abs=0.01)
