"""StableHLO operators against LiteRT, which registers its only kernels for them outside the reference set."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model, NNLoopError
from support.elementwise import cases, random_input, trials
from support.litert import Graph, Input, Output, assert_matches_litert, random_array, schema, tflite_file

COMBINERS = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]


def file_with(name, inputs, options=None, body=None, shape=()):
    """`body` lists the operators of subgraph 1, which are chained; with none, it returns its second input."""
    graph, dtype = Graph(), inputs[0].value.dtype
    graph.outputs = [graph.apply(name, inputs, Output(dtype, shape=shape), options)]
    if body is None:
        return tflite_file(graph), graph.values
    combiner = Graph()
    old, result = (combiner.add(Input(np.zeros((), dtype))) for _ in range(2))
    for operator in body:
        result = combiner.apply(operator, [old, result], Output(dtype))
    combiner.outputs = [result]
    return tflite_file(graph, combiner), graph.values


def compare(*arguments, **details):
    content, values = file_with(*arguments, **details)
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    oracle = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    assert_matches_litert(content, values, oracle=oracle)


def run(*arguments, **details):
    content, values = file_with(*arguments, **details)
    return evaluate(Model.from_tflite(content), values)[0]


@pytest.mark.parametrize(("name", "dtype"), cases({" ".join(COMBINERS): "float32 int32", "STABLEHLO_AND": "bool"}))
def test_elementwise(name, dtype):
    rng = np.random.default_rng(1)
    compare(name, [random_input(rng, dtype, (3, 5)) for _ in range(2)])


def test_or():
    inputs = [Input(np.array([0, 0, 1, 1], bool)), Input(np.array([0, 1, 0, 1], bool))]
    assert_matches_litert(*file_with("STABLEHLO_OR", inputs), oracle=file_with("LOGICAL_OR", inputs)[0])


def tensor_and_scalar(rng, dtype):
    shape = rng.integers(4, 8, rng.integers(1, 4))
    return Input(random_array(rng, dtype, shape)), random_array(rng, dtype, ())


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_pad_and_dilate(dtype):
    for _, rng in trials(dtype):
        x, filler = tensor_and_scalar(rng, dtype)
        low, high, interior = (rng.integers(least, 3, x.value.ndim) for least in (-1, -2, 0))
        compare("STABLEHLO_PAD", [x, filler], schema.StablehloPadOptionsT(low, high, interior))
        compare("DILATE", [x, np.int32(interior + 1), filler], schema.DilateOptionsT())


@pytest.mark.parametrize(("combiner", "dtype"), cases({" ".join(COMBINERS): "float32", COMBINERS[2]: "int8 int32"}))
def test_reduce_window(combiner, dtype):
    for _, rng in trials(combiner, dtype):
        x, initial = tensor_and_scalar(rng, dtype)
        window, strides, base, dilations = rng.integers(1, 3, (4, x.value.ndim))
        padding = rng.integers(0, 3, 2 * x.value.ndim)
        options = schema.StablehloReduceWindowOptionsT(window, strides, base, dilations, padding, 1)
        compare("STABLEHLO_REDUCE_WINDOW", [x, initial], options, [combiner])


@pytest.mark.parametrize("function", ["ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"])
def test_unpadded_reduce_window(function):
    rng = np.random.default_rng(2)
    dtype = "bool" if function in ("ALL", "ANY") else "float32"
    x, initial = random_input(rng, dtype, (7, 9)), np.array(function != "ANY", dtype)
    geometry = np.int64([[2, 2], [1, 3], [2, 1]])
    options = schema.ReduceWindowOptionsT(getattr(schema.ReduceWindowFunction, function))
    compare("REDUCE_WINDOW", [x, initial, *geometry], options)


def indexing(rng):
    """An input, windows that fit it, and a layout of their starts; with the shape of all the windows together."""
    rank = rng.integers(1, 4)
    shape, axes = rng.integers(3, 6, rank), rng.permutation(rank)[: rng.integers(1, rank + 1)]
    dropped = np.flatnonzero(rng.random(rank) < 0.5)
    sizes = rng.integers(1, 4, rank)
    sizes[dropped] = 1
    batch = rng.integers(1, 4, rng.integers(1, 3)).tolist()
    vector_axis = rng.integers(len(batch) + 1)
    starts = np.stack([rng.integers(0, shape[axis] - sizes[axis] + 1, batch) for axis in axes], vector_axis)
    kept = np.delete(sizes, dropped)
    window_axes = np.sort(rng.permutation(len(batch) + len(kept))[: len(kept)])
    for axis, size in zip(window_axes, kept, strict=True):
        batch.insert(axis, size)
    starts = Input(starts.astype(rng.choice(["int32", "int64"])))
    return shape, starts, sizes, (window_axes, dropped, axes, vector_axis), batch


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_gather(dtype):
    for _, rng in trials(dtype):
        shape, starts, sizes, layout, result_shape = indexing(rng)
        starts.value[...] += rng.integers(0, 3, starts.value.shape)
        options = schema.StablehloGatherOptionsT(*layout, sizes)
        compare("STABLEHLO_GATHER", [random_input(rng, dtype, shape), starts], options, shape=result_shape)


@pytest.mark.parametrize("body", [[], *([combiner] for combiner in COMBINERS)], ids=str)
def test_scatter(body):
    for _, rng in trials(body):
        shape, starts, _, layout, updates_shape = indexing(rng)
        starts.value[...] += rng.integers(0, 2, starts.value.shape)
        x, updates = random_input(rng, "float32", shape), random_input(rng, "float32", updates_shape)
        compare(
            "STABLEHLO_SCATTER", [x, starts, updates], schema.StablehloScatterOptionsT(False, *layout, False, 1), body
        )


@pytest.mark.parametrize("shape", [(3, 1), (3,)], ids=["vectors", "implicit vectors"])
def test_starts_far_outside_are_moved_inside_or_dropped(shape):
    x, starts = Input(np.float32([1, 2, 3])), Input(np.int64([-5, 2**62, 1]).reshape(shape))
    gather = schema.StablehloGatherOptionsT([], [0], [0], 1, [1])
    assert run("STABLEHLO_GATHER", [x, starts], gather).tolist() == [1, 3, 2]
    scatter = schema.StablehloScatterOptionsT(False, [], [0], [0], 1, False, 1)
    assert run("STABLEHLO_SCATTER", [x, starts, np.float32([7, 8, 9])], scatter, []).tolist() == [1, 9, 3]


X, ZERO, STARTS = Input(np.zeros((4, 4), np.float32)), np.float32(0), np.int32([[0], [1]])
WINDOW = schema.StablehloReduceWindowOptionsT([2, 2], bodySubgraphIndex=1)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "body", "message"),
    [
        ("REDUCE_WINDOW", [X, ZERO], WINDOW, [], "must apply one of"),
        ("REDUCE_WINDOW", [X, ZERO], WINDOW, COMBINERS[:2], "got 2 operations"),
        ("REDUCE_WINDOW", [X, ZERO], WINDOW, None, "names subgraph 1 of 1"),
        ("PAD", [X, ZERO], schema.StablehloPadOptionsT([0], [0], [0]), None, "must have 2 entries"),
        ("PAD", [X, ZERO], schema.StablehloPadOptionsT([-3, 0], [-3, 0], [0, 0]), None, "padded sizes"),
        ("PAD", [X, ZERO], schema.StablehloPadOptionsT([2**20] * 2, [0, 0], [0, 0]), None, "limit"),
        ("GATHER", [X, STARTS], schema.StablehloGatherOptionsT([1], [0], [0], 1, [1, 5]), None, "must fit"),
        ("GATHER", [X, STARTS], schema.StablehloGatherOptionsT([1], [0], [2], 1, [1, 4]), None, "axes below 2"),
        ("SCATTER", [X, STARTS, X], schema.StablehloScatterOptionsT(0, [1], [0], [0], 1, 0, 1), [], "the updates"),
    ],
)
def test_refusals(name, inputs, options, body, message):
    with pytest.raises(NNLoopError, match=message):
        run(f"STABLEHLO_{name}", inputs, options, body)
